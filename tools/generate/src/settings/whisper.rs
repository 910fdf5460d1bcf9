//! The tokens that tell Whisper its language and its task.

use std::collections::BTreeMap;

use super::files::Layers;
use super::tokens;
use crate::Result;

/// The code of each language that a configuration may give by name.
const LANGUAGES: &str = "\
    af:afrikaans am:amharic ar:arabic as:assamese az:azerbaijani ba:bashkir be:belarusian \
    bg:bulgarian bn:bengali bo:tibetan br:breton bs:bosnian ca:catalan ca:valencian cs:czech \
    cy:welsh da:danish de:german el:greek en:english es:spanish es:castilian et:estonian \
    eu:basque fa:persian fi:finnish fo:faroese fr:french gl:galician gu:gujarati ha:hausa \
    haw:hawaiian he:hebrew hi:hindi hr:croatian ht:haitian_creole ht:haitian hu:hungarian \
    hy:armenian id:indonesian is:icelandic it:italian ja:japanese jw:javanese ka:georgian \
    kk:kazakh km:khmer kn:kannada ko:korean la:latin lb:luxembourgish lb:letzeburgesch \
    ln:lingala lo:lao lt:lithuanian lv:latvian mg:malagasy mi:maori mk:macedonian ml:malayalam \
    mn:mongolian mr:marathi ms:malay mt:maltese my:myanmar my:burmese ne:nepali nl:dutch \
    nl:flemish nn:nynorsk no:norwegian oc:occitan pa:punjabi pa:panjabi pl:polish ps:pashto \
    ps:pushto pt:portuguese ro:romanian ro:moldavian ro:moldovan ru:russian sa:sanskrit \
    sd:sindhi si:sinhala si:sinhalese sk:slovak sl:slovenian sn:shona so:somali sq:albanian \
    sr:serbian su:sundanese sv:swedish sw:swahili ta:tamil te:telugu tg:tajik th:thai tk:turkmen \
    tl:tagalog tr:turkish tt:tatar uk:ukrainian ur:urdu uz:uzbek vi:vietnamese yi:yiddish \
    yo:yoruba yue:cantonese zh:chinese zh:mandarin";

/// Adds to a decoder's start a language or the choice of one, a task, and no timestamps. It adds
/// nothing for a model that has none of these settings.
pub(super) fn extend_start(model: &Layers, start: &mut Vec<Vec<u32>>) -> Result<()> {
    let languages: BTreeMap<String, u32> = model.get("lang_to_id")?.unwrap_or_default();
    let tasks: BTreeMap<String, u32> = model.get("task_to_id")?.unwrap_or_default();
    let mut forced: Vec<(usize, Option<u32>)> =
        model.get("forced_decoder_ids")?.unwrap_or_default();
    if !languages.is_empty() {
        let language = model.get_as("language", |name: String| {
            let token = languages.get(&language_token(&name));
            token.copied().ok_or_else(|| format!("{name:?} is not in lang_to_id"))
        })?;
        let task = model.get_as("task", |name: String| {
            tasks.get(&name).copied().ok_or_else(|| format!("{name:?} is not in task_to_id"))
        })?;
        if language.is_some() || task.is_some() {
            forced = vec![(1, language), (2, task.or(tasks.get("transcribe").copied()))];
        }
        if !matches!(forced.first(), Some((1, Some(_)))) {
            start.push(languages.into_values().collect());
        }
    }
    start.extend(forced.iter().filter_map(|&(_, token)| Some(vec![token?])));
    let no_timestamps = tokens(model, "no_timestamps_token_id")?;
    if !no_timestamps.is_empty() && start.last() != Some(&no_timestamps) {
        start.push(no_timestamps);
    }
    Ok(())
}

/// `<|de|>`, for that, `de` or `German`.
fn language_token(language: &str) -> String {
    let language = language.trim_matches(['<', '|', '>']).to_lowercase().replace(' ', "_");
    let mut pairs = LANGUAGES.split(' ').filter_map(|pair| pair.split_once(':'));
    let code = pairs.find(|&(_, name)| name == language).map_or(&language[..], |(code, _)| code);
    format!("<|{code}|>")
}
