//! JSON that is parsed one level at a time, as slices of the bytes that it came in.

use std::borrow::Cow;
use std::{fmt, io};

use bytes::Bytes;
use serde::de::{DeserializeOwned, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::de::StrRead;
use serde_json::value::RawValue;

use super::{Writer, readable};

/// A parsed value takes up to 40 times the bytes of its text, so no more than this many are ever parsed.
pub const MAX_VALUES: usize = 1 << 16;
/// The nesting that common JSON readers accept.
pub const MAX_DEPTH: usize = 100;
const MAX_MEMBERS: usize = 4096;
const MAX_ITEMS: usize = 1 << 18;

/// One valid JSON value.
#[derive(Clone, PartialEq)]
pub struct Json(Bytes);

impl Json {
    pub const NULL: Self = Self::literal("null");

    pub const fn literal(json: &'static str) -> Self {
        Self(Bytes::from_static(json.as_bytes()))
    }

    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        serde_json::to_vec(value).map_or(Self::NULL, |bytes| Self(bytes.into()))
    }

    /// Wraps bytes without checking them, so use it only for JSON that fleet itself has written.
    pub fn encoded(json: Bytes) -> Self {
        Self(json)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Deserializes the value. Gives `None` if that fails, or if it has more than [`MAX_VALUES`] values.
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        (!has_too_many_values(&self.0)).then(|| serde_json::from_slice(&self.0).ok())?
    }

    /// The whole value as a tree, as [`parse_lossy`] reads it, for what is small or rare.
    pub fn tree(&self) -> serde_json::Value {
        let text = str::from_utf8(&self.0).ok().filter(|_| !has_too_many_values(&self.0));
        text.and_then(|text| parse_lossy(text).ok()).unwrap_or_default()
    }

    pub fn text(&self) -> Option<Cow<'_, str>> {
        serde_json::from_slice(&self.0).ok().map(|Text(text)| text)
    }

    /// The object or list that this string holds as JSON text, as some clients send their arguments. Any other
    /// value is given back as it is, and so is a text past the limits of a parsed value.
    pub fn decoded(self) -> Self {
        let inner = self.0.starts_with(b"\"").then(|| self.text()).flatten().and_then(|text| {
            let raw = serde_json::from_str::<&RawValue>(&text).ok()?.get().as_bytes();
            let is_small = !has_too_many_values(raw) && !is_deeper_than(raw, MAX_DEPTH);
            (matches!(raw.first(), Some(b'{' | b'[')) && is_small).then(|| Bytes::copy_from_slice(raw))
        });
        inner.map_or(self, Self)
    }

    pub fn object(&self) -> Option<Object> {
        Object::parse(&self.0).ok()
    }

    pub fn items(&self) -> Option<Vec<Self>> {
        Self::parse_items(&self.0).ok()
    }

    pub fn parse_items(bytes: &Bytes) -> serde_json::Result<Vec<Self>> {
        struct Items<'a>(&'a Bytes);

        impl<'de> Visitor<'de> for Items<'_> {
            type Value = Vec<Json>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON array")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Vec<Json>, A::Error> {
                let mut items = Vec::new();
                while let Some(item) = array.next_element::<&RawValue>()? {
                    if items.len() == MAX_ITEMS {
                        return Err(A::Error::custom(format_args!("a list may have {MAX_ITEMS} items")));
                    }
                    items.push(Json(self.0.slice_ref(item.get().as_bytes())));
                }
                Ok(items)
            }
        }

        let mut deserializer = deserializer_of(bytes)?;
        let items = deserializer.deserialize_seq(Items(bytes))?;
        deserializer.end().map(|()| items)
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    pub fn is_null(&self) -> bool {
        self.as_bytes() == b"null"
    }

    pub fn is_true(&self) -> bool {
        self.as_bytes() == b"true"
    }

    /// Whether two ids are equal, however their strings are escaped.
    pub fn is_same_id(&self, other: &Self) -> bool {
        self == other || self.text().is_some_and(|text| Some(text) == other.text())
    }

    /// Whether it can be a request id or a progress token.
    pub fn is_string_or_number(&self) -> bool {
        matches!(self.0.first(), Some(b'"' | b'-' | b'0'..=b'9'))
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_slice::<&RawValue>(&self.0).ok().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Bytes::copy_from_slice(<&RawValue>::deserialize(deserializer)?.get().as_bytes())))
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in order, with keys decoded and values as they came.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Object(Vec<(Bytes, Json)>);

impl Object {
    pub fn parse(bytes: &Bytes) -> serde_json::Result<Self> {
        struct Members<'a>(&'a Bytes);

        impl<'de> Visitor<'de> for Members<'_> {
            type Value = Object;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object, A::Error> {
                let mut members = Vec::with_capacity(6);
                while let Some((Text(key), value)) = map.next_entry::<_, &RawValue>()? {
                    if members.len() == MAX_MEMBERS {
                        return Err(A::Error::custom(format_args!("an object may have {MAX_MEMBERS} keys")));
                    }
                    let key = match key {
                        Cow::Borrowed(key) => {
                            common_key(key).unwrap_or_else(|| self.0.slice_ref(key.as_bytes()))
                        }
                        Cow::Owned(key) => key.into(),
                    };
                    members.push((key, Json(self.0.slice_ref(value.get().as_bytes()))));
                }
                Ok(Object(members))
            }
        }

        let mut deserializer = deserializer_of(bytes)?;
        let object = deserializer.deserialize_map(Members(bytes))?;
        deserializer.end().map(|()| object)
    }

    /// The members of a value that serializes as an object.
    pub fn of(value: &impl Serialize) -> Self {
        Json::of(value).object().unwrap_or_default()
    }

    pub fn retain(&mut self, keep: impl Fn(&[u8], &Json) -> bool) {
        self.0.retain(|(key, value)| keep(key, value));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Json)> {
        self.0.iter().map(|(key, value)| (&key[..], value))
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.text()
    }

    pub fn take(&mut self, key: &str) -> Option<Json> {
        self.0.extract_if(.., |(name, _)| name == key).last().map(|(_, value)| value)
    }

    pub fn set(&mut self, key: impl Into<Bytes>, value: Json) {
        let key = key.into();
        match self.0.iter_mut().find(|(name, _)| *name == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key, value)),
        }
    }

    pub fn with(mut self, key: &'static str, value: Json) -> Self {
        self.set(key, value);
        self
    }

    /// Changes the objects in the array at `key`, and drops those for which `edit` returns false.
    pub fn edit_items(&mut self, key: &'static str, mut edit: impl FnMut(&mut Object) -> bool) {
        let Some(items) = self.get(key).and_then(Json::items) else { return };
        let edited = items.into_iter().filter_map(|item| match item.object() {
            Some(mut object) => edit(&mut object).then(|| object.to_json()),
            None => Some(item),
        });
        self.set(key, Json::of(&edited.collect::<Vec<_>>()));
    }

    /// A key that some JSON reader would take for another one here.
    pub fn repeated_key(&self) -> Option<Cow<'_, str>> {
        let mut keys = self.0.iter().enumerate();
        let (_, (key, _)) =
            keys.find(|(at, (key, _))| self.0[..*at].iter().any(|(earlier, _)| are_alike(earlier, key)))?;
        Some(String::from_utf8_lossy(key))
    }

    pub fn size(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.0.len() + 4).sum()
    }

    pub fn to_json(&self) -> Json {
        let mut writer = Writer::new(self.size());
        writer.members(self.iter());
        Json(writer.finish().into())
    }
}

/// Checks the UTF-8 once, which is quicker than for each key and value.
fn deserializer_of(bytes: &[u8]) -> serde_json::Result<serde_json::Deserializer<StrRead<'_>>> {
    let text = str::from_utf8(bytes).map_err(|error| serde_json::Error::io(io::Error::other(error)))?;
    Ok(serde_json::Deserializer::from_str(text))
}

/// A static copy of a common key, which costs no reference counting.
fn common_key(key: &str) -> Option<Bytes> {
    const COMMON: [&str; 9] =
        ["jsonrpc", "id", "method", "params", "result", "name", "arguments", "_meta", "content"];
    COMMON.into_iter().find(|common| *common == key).map(Bytes::from)
}

/// Whether two keys are equal but for case, by Unicode's rules. Go's JSON reader takes them for the same.
pub(super) fn are_alike(a: &[u8], b: &[u8]) -> bool {
    let upper = |key| String::from_utf8_lossy(key).to_uppercase();
    a.eq_ignore_ascii_case(b) || (!(a.is_ascii() && b.is_ascii()) && upper(a) == upper(b))
}

/// Parses any valid JSON, after making it [`readable`] if it must.
pub fn parse_lossy<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(json).or_else(|error| serde_json::from_str(&readable(json)).map_err(|_| error))
}

pub fn is_deeper_than(json: &[u8], limit: usize) -> bool {
    let mut depth = 0_usize;
    memchr::memchr2_iter(b'[', b'{', json).nth(limit).is_some()
        && outside_strings(json).any(|byte| {
            match byte {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            depth > limit
        })
}

pub fn has_too_many_values(json: &[u8]) -> bool {
    json.len() > MAX_VALUES
        && memchr::memchr3_iter(b',', b'[', b'{', json).nth(MAX_VALUES).is_some()
        && outside_strings(json).filter(|byte| matches!(byte, b',' | b'[' | b'{')).nth(MAX_VALUES).is_some()
}

fn outside_strings(json: &[u8]) -> impl Iterator<Item = u8> {
    let (mut in_string, mut is_escaped) = (false, false);
    json.iter().copied().filter(move |byte| {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = in_string,
            b'"' => in_string = !in_string,
            _ => {}
        }
        !in_string
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(json: &'static str) -> Object {
        Json::literal(json).object().unwrap()
    }

    #[test]
    fn values_pass_untouched_but_on_one_line() {
        let written = object(
            "{\"n\\u0061me\": 1e999, \"\": [1.10,\r\n\"€\u{2028}\"], \"a\\\"\": 123456789012345678901}",
        )
        .to_json();
        assert_eq!(
            format!("{written:?}"),
            r#"{"name":1e999,"":[1.10,  "€\u2028"],"a\"":123456789012345678901}"#
        );
    }

    #[test]
    fn keys_that_a_robot_might_confuse_are_found() {
        assert_eq!(object(r#"{"name":1,"arguments":2}"#).repeated_key(), None);
        for json in [r#"{"name":1,"n\u0061me":2}"#, r#"{"name":1,"NAME":2}"#, r#"{"params":1,"paramſ":2}"#] {
            assert!(object(json).repeated_key().is_some(), "{json}");
        }
    }

    #[test]
    fn no_value_is_parsed_into_many_times_its_size() {
        let ones = vec![1; MAX_ITEMS + 1];
        assert!(Json::of(&ones).tree().is_null() && Json::of(&ones).items().is_none());
        assert!(Json::of(&ones[..MAX_VALUES]).tree().is_array());
        assert!(Json::of(&[format!("{ones:?}")]).tree().is_array());
        let keys: std::collections::BTreeMap<_, _> = (0..=MAX_MEMBERS).zip(ones).collect();
        assert_eq!(Json::of(&keys).object(), None);
    }

    #[test]
    fn only_an_object_or_a_list_is_taken_out_of_a_string() {
        assert_eq!(Json::of(" {\"a\": [1.50]}\n").decoded(), Json::literal(r#"{"a": [1.50]}"#));
        let deep = "[".repeat(MAX_DEPTH + 1) + &"]".repeat(MAX_DEPTH + 1);
        for text in ["7", "null", "{} x", "{", "\"{}\"", &deep] {
            assert_eq!(Json::of(text).decoded(), Json::of(text), "{text}");
        }
    }

    #[test]
    fn any_valid_json_is_parsed_and_what_needs_no_mending_gets_none() {
        let pieces = r#"[ ] { } , : " " " \ \ud83d \ude00 \u00e9 é 1 - e999 .5 true"#;
        let (pieces, mut random, mut mended) =
            (Vec::from_iter(pieces.split(' ')), fastrand::Rng::with_seed(7), 0);
        for _ in 0..50_000 {
            let text: String =
                (0..random.usize(1..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let is_json = serde_json::from_str::<&RawValue>(&text).is_ok();
            assert_eq!(parse_lossy::<serde_json::Value>(&text).is_ok(), is_json, "{text}");
            let is_clean = text.parse::<serde_json::Value>().is_ok();
            assert!(!is_clean || readable(&text) == text, "{text}");
            mended += usize::from(is_json && !is_clean);
        }
        assert!(mended > 20, "{mended}");
    }

    #[test]
    fn depth_counts_brackets_outside_strings() {
        assert!(!is_deeper_than(br#"[{"a":"[[[\"[["},{},{}]"#, 2));
        assert!(is_deeper_than(br#"[{"a":"\\","b":[]}]"#, 2));
    }
}
