//! Reads the YAML tree as serde types. The wanted type decides what a scalar means, so an unquoted
//! number is text where text is meant, and a section left empty is an empty section.

use serde::de::value::StrDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor,
};
use serde::forward_to_deserialize_any;

use crate::mistake::Mistake;
use crate::variables::Variables;
use crate::yaml::{Entry, Node, Value};

/// With no variables it is another tool's file: nothing is expanded, and the type says whether an unknown
/// key is a mistake.
pub(crate) fn read<T: DeserializeOwned>(root: &Node, variables: Option<&Variables>) -> Result<T, Mistake> {
    T::deserialize(Reader { node: root, variables })
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    variables: Option<&'a Variables>,
}

impl<'a> Reader<'a> {
    fn expand(&self, text: &str) -> Result<String, Mistake> {
        let Some(variables) = self.variables else { return Ok(text.to_owned()) };
        variables.expand(text).map_err(|mistake| mistake.or_at(self.node.line))
    }

    fn text(&self, wanted: &str) -> Result<String, Mistake> {
        match &self.node.value {
            Value::Scalar { text, .. } => self.expand(text),
            _ => Err(self.mismatch(wanted)),
        }
    }

    fn mismatch(&self, wanted: &str) -> Mistake {
        Mistake::new(match &self.node.value {
            Value::Empty => format!("expected {wanted}, but found nothing; add a value"),
            Value::Scalar { .. } => format!("expected {wanted}, but found text"),
            Value::List(_) => format!("expected {wanted}, but found a list; remove the dashes or brackets"),
            Value::Map(_) => format!("expected {wanted}, but found keys; put quotes around text with \": \""),
        })
    }

    fn entries(&self) -> Result<&'a [Entry], Mistake> {
        match &self.node.value {
            Value::Empty => Ok(&[]),
            Value::Map(entries) => Ok(entries),
            _ => Err(self.mismatch("indented \"key: value\" lines")),
        }
    }

    fn visit_entries<V: Visitor<'a>>(
        self,
        entries: impl Iterator<Item = &'a Entry>,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        visitor.visit_map(Entries { entries, current: None, variables: self.variables })
    }
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Mistake;

    /// For free-form values, such as a tool's arguments, where only YAML can say what a scalar is.
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let Value::Scalar { text, quoted: false } = &self.node.value else {
            return self.deserialize_str(visitor);
        };
        let text = self.expand(text)?;
        if let Ok(flag) = text.to_ascii_lowercase().parse() {
            visitor.visit_bool(flag)
        } else if let Ok(whole) = text.parse() {
            visitor.visit_i64(whole)
        } else if let Some(number) = text.parse().ok().filter(|number: &f64| number.is_finite()) {
            visitor.visit_f64(number)
        } else {
            visitor.visit_string(text)
        }
    }

    /// For values with several forms: like `deserialize_any`, but every scalar is text.
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match &self.node.value {
            Value::Empty => visitor.visit_unit(),
            Value::Scalar { text, .. } => visitor.visit_string(self.expand(text)?),
            Value::List(items) => visitor.visit_seq(Items { nodes: items.iter(), variables: self.variables }),
            Value::Map(entries) => self.visit_entries(entries.iter(), visitor),
        }
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_string(self.text("text")?)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let text = self.text("true or false")?;
        let flag =
            parse_flag(&text).ok_or_else(|| Mistake::new(format!("write true or false, not {text:?}")))?;
        visitor.visit_bool(flag)
    }

    fn deserialize_u32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let text = self.text("a whole number")?;
        visitor
            .visit_u32(text.parse().map_err(|_| Mistake::new(format!("write a whole number, not {text:?}")))?)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.node.value {
            Value::Empty => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.visit_entries(self.entries()?.iter(), visitor)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        // As in Compose, `x-` keys are the user's own, mostly to hold anchors.
        let entries = self.entries()?.iter().filter(|entry| !entry.key.starts_with("x-"));
        match entries.clone().find(|entry| self.variables.is_some() && !keys.contains(&entry.key.as_str())) {
            Some(Entry { key, line, .. }) => Err(Mistake::unknown_field(key, keys).or_at(*line)),
            None => self.visit_entries(entries, visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let word = self.text(&format!("one of {}", choices.join(", ")))?;
        visitor.visit_enum(word.to_lowercase().into_deserializer())
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u64 f32 f64 char bytes byte_buf unit unit_struct newtype_struct
        seq tuple tuple_struct identifier ignored_any
    }
}

pub(crate) fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

struct Items<'a> {
    nodes: std::slice::Iter<'a, Node>,
    variables: Option<&'a Variables>,
}

impl<'a> SeqAccess<'a> for Items<'a> {
    type Error = Mistake;

    /// A mistake in a plain item is better placed by the key of its list.
    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>, Mistake> {
        let Some(node) = self.nodes.next() else { return Ok(None) };
        let has_parts = matches!(node.value, Value::Map(_) | Value::List(_));
        let read = seed.deserialize(Reader { node, variables: self.variables });
        read.map(Some).map_err(|mistake| if has_parts { mistake.or_at(node.line) } else { mistake })
    }
}

struct Entries<'a, I> {
    entries: I,
    current: Option<&'a Entry>,
    variables: Option<&'a Variables>,
}

impl<'a, I: Iterator<Item = &'a Entry>> MapAccess<'a> for Entries<'a, I> {
    type Error = Mistake;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>, Mistake> {
        self.current = self.entries.next();
        let Some(Entry { key, line, .. }) = self.current else { return Ok(None) };
        seed.deserialize(StrDeserializer::<Mistake>::new(key))
            .map(Some)
            .map_err(|mistake| mistake.or_at(*line))
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Mistake> {
        let Entry { key, line, node } = self.current.ok_or_else(|| Mistake::new("a value has no key"))?;
        let reader = Reader { node, variables: self.variables };
        seed.deserialize(reader).map_err(|mistake| mistake.or_under(key, *line))
    }
}
