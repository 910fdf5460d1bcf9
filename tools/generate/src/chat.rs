//! Turning the messages of a conversation into a prompt, by the model's own template.

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind, Value};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Ends a template that would never end. Rendering a message takes a few hundred.
const FUEL: u64 = 20_000_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user` or `assistant`, or another role that the template knows.
    pub role: String,
    /// What is said. It is only ever text: never a template, and never a special token.
    pub content: String,
}

impl Message {
    /// A message in any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Message {
        Message { role: role.into(), content: content.into() }
    }

    /// The instructions that open a conversation.
    pub fn system(content: impl Into<String>) -> Message {
        Message::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Message {
        Message::new("user", content)
    }

    /// What the model has answered.
    pub fn assistant(content: impl Into<String>) -> Message {
        Message::new("assistant", content)
    }
}

/// A Jinja template as `transformers` renders it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ChatTemplate {
    pub source: String,
    /// The text of `bos_token` and its like.
    pub variables: BTreeMap<String, String>,
}

impl ChatTemplate {
    /// The text of the messages, and of the start of the model's answer.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let tokens = self.variables.iter().map(|(name, text)| (&**name, Value::from(&**text)));
        let variables = Value::from_pairs(tokens.chain([
            ("messages", Value::from(Serde(messages))),
            ("add_generation_prompt", Value::from(true)),
            ("tools", Value::from(())),
            ("documents", Value::from(())),
        ]));
        let source = without_generation_tags(&self.source);
        let text = environment().and_then(|it| it.render_named_str("template", &source, variables));
        text.map_err(|cause| Error::Template(cause.to_string()))
    }
}

fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(failure(message)));
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(failure)
    });
    Ok(environment)
}

fn failure(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Python's `json.dumps`. Jinja's own filter also escapes what HTML would misread.
fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(failure("tojson does not support ensure_ascii"));
    }
    let escaped = minijinja::filters::tojson(value, None, options)?.to_string();
    let unescape = |part: &str| {
        let escapes = [(r"\u003c", "<"), (r"\u003e", ">"), (r"\u0026", "&"), (r"\u0027", "'")];
        escapes.iter().fold(part.to_owned(), |text, (escape, sign)| text.replace(escape, sign))
    };
    Ok(Vec::from_iter(escaped.split(r"\\").map(unescape)).join(r"\\"))
}

/// `{% generation %}` marks the model's own words for training, and renders as its contents.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |piece: &str| {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches([' ', '-', '+']));
        match tag {
            Some("generation") => piece.replacen("generation", "if true", 1),
            Some("endgeneration") => piece.replacen("endgeneration", "endif", 1),
            _ => piece.to_owned(),
        }
    };
    Vec::from_iter(source.split("{%").map(rewrite)).join("{%")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str, content: &str) -> Result<String> {
        let variables = [("bos_token".into(), "<s>".into())].into();
        ChatTemplate { source: source.into(), variables }.render(&[Message::user(content)])
    }

    #[test]
    fn templates_have_what_python_gives_them() {
        let cases = [
            ("{{ bos_token + messages[0]['content'].strip() }}", " a\n", "<s>a"),
            ("  {% if tools is none %}\n{{ messages[-1].role }}\n{% endif %}\n", "", "user\n"),
            ("{% for it in 'abc' %}{{ it }}{% break %}{% endfor %}", "", "a"),
            ("{{ messages[0].content.split('</t>')[-1].lstrip('\\n') }}", "a</t>\nb", "b"),
            (
                "{{ messages[0] | tojson }}",
                r"<é'\u003c",
                r#"{"role": "user", "content": "<é'\\u003c"}"#,
            ),
            ("{{ [1] | tojson(indent=1, ensure_ascii=false) }}", "", "[\n 1\n]"),
            ("{{ strftime_now('%Y') | int > 2000 and 'late' }}", "", "late"),
            ("a {%- generation %}b{% endgeneration -%} c", "", "abc"),
            ("{{ messages[0].content }}", "{{ 6 * 7 }}{% if", "{{ 6 * 7 }}{% if"),
        ];
        for (source, content, expected) in cases {
            assert_eq!(render(source, content).unwrap(), expected);
        }
    }

    #[test]
    fn a_template_that_fails_says_why() {
        let cases = [
            ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
            ("{% for %}", "syntax error"),
            ("{% include '/etc/hostname' %}", "not found"),
        ];
        for (source, cause) in cases {
            let error = render(source, "").unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
