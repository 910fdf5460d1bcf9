// What a test can do to the page. It sees only the document, as a reader does.

const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((it) => it.textContent);
const text = (selector) => texts(selector).join("\n");

/** Does something that changes the address, and waits until the page has followed. */
const navigate = (action) =>
  new Promise((resolve) => {
    addEventListener("hashchange", resolve, { once: true });
    action();
  });

/** Clicks the first element that has this text. */
function click(selector, part = "") {
  const target = all(selector).find((it) => it.textContent.includes(part));
  if (!target) throw new Error(`no ${selector} has "${part}"`);
  return navigate(() => target.dispatchEvent(new MouseEvent("click", { bubbles: true })));
}

function type(query) {
  Object.assign(all("input")[0], { value: query }).dispatchEvent(new Event("input"));
}

/** Whether an element has a size, and nothing covers its middle. */
function isVisible(selector) {
  const [element] = all(selector);
  const { left, top, width, height } = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(left + width / 2, top + height / 2));
}

/** Runs a test's steps, and leaves their result as the whole document. */
function play(steps) {
  const errors = [];
  addEventListener("error", (event) => errors.push(event.error?.stack ?? event.message));
  addEventListener("securitypolicyviolation", (event) => errors.push(event.violatedDirective));
  addEventListener("load", async () => {
    const seen = await steps().catch((error) => errors.push(error.stack));
    const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
    const json = JSON.stringify({ seen, errors }).replace(/[<>&\u00a0]/g, escape);
    document.documentElement.replaceChildren(`RESULT${json}`);
  });
}
