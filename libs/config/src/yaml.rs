//! Builds a tree from the YAML parser's events, and resolves aliases and merge keys. The tree keeps each
//! node's line and each scalar's spelling, so that `1.10` and `0755` stay what was typed.
//!
//! `tests/crate_limits.rs` shows why `serde_yaml` is not used.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use crate::error::ParseError;

const MAX_DEPTH: usize = 32;
/// The most memory that anchors and aliases may copy. Without it, a small file could expand to a huge tree.
const MAX_EXPANDED_BYTES: usize = 32 << 20;

#[derive(Debug, Clone)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub enum Value {
    Empty,
    Scalar { text: String, quoted: bool },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: String,
    pub line: usize,
    pub node: Node,
}

impl Node {
    /// Deserializes it by the rules of `fleet.yaml`, but does not expand `${VAR}`.
    pub fn read<T: serde::de::DeserializeOwned>(&self) -> Result<T, ParseError> {
        crate::deserializer::from_node(self, None).map_err(|error| error.or_at_line(self.line))
    }
}

pub fn parse(text: &str) -> Result<Node, ParseError> {
    let mut builder =
        Builder { text, events: Parser::new_from_str(text), anchors: HashMap::new(), expanded_bytes: 0 };
    let mut root = Node { line: 1, value: Value::Empty };
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::DocumentStart(_), line) => match (builder.node(0)?, &root.value) {
                (None | Some(Node { value: Value::Empty, .. }), _) => {}
                (Some(document), Value::Empty) => root = document,
                _ => return Err(ParseError::at(line, "a second YAML document starts here; remove the ---")),
            },
            _ => {}
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    expanded_bytes: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), ParseError> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(self.syntax_error(&error)),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn syntax_error(&self, error: &ScanError) -> ParseError {
        let mut line = error.marker().line();
        let mut nearby = self.text.lines().skip(line.saturating_sub(1)).take(2);
        let source = nearby.clone().next().unwrap_or_default();
        let has_non_space_indent =
            |text: &str| text.chars().take_while(|c| c.is_whitespace()).any(|c| c != ' ');
        let fix = if let Some(below) = nearby.position(has_non_space_indent) {
            line += below;
            "indent with plain spaces, not tabs"
        } else if source.contains("${") && source.contains(['[', ',']) {
            "inside [ ] or { }, put quotes around \"${VAR}\""
        } else {
            "check the indentation, quotes and brackets here and just above"
        };
        ParseError::at(line, format!("this is not valid YAML ({}); {fix}", error.info()))
    }

    /// The next node, or `None` at the end of the list or map that is being read.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, ParseError> {
        let (event, line) = self.next()?;
        let (value, anchor) = match event {
            Event::Alias(anchor) => return self.alias(anchor, line, depth).map(Some),
            Event::Scalar(text, style, anchor, tag) => {
                let quoted = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str");
                match &*text {
                    "" | "~" | "null" | "Null" | "NULL" if !quoted => (Value::Empty, anchor),
                    _ => (Value::Scalar { text: text.into_owned(), quoted }, anchor),
                }
            }
            Event::SequenceStart(..) | Event::MappingStart(..) if depth == MAX_DEPTH => {
                return Err(too_deep(line));
            }
            Event::SequenceStart(anchor, _) => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                (Value::List(items.collect::<Result<_, _>>()?), anchor)
            }
            Event::MappingStart(anchor, _) => (Value::Map(self.entries(depth + 1)?), anchor),
            _ => return Ok(None),
        };
        let node = Node { line, value };
        if anchor != 0 {
            self.count_copy(&node, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Node, ParseError> {
        let node = self.anchors.get(&anchor).cloned();
        let node =
            node.ok_or_else(|| ParseError::at(line, "this alias is inside its own anchor; move it out"))?;
        self.count_copy(&node, depth)?;
        Ok(node)
    }

    /// Counts a node that an anchor or alias copies against the limits on size and depth.
    fn count_copy(&mut self, copy: &Node, depth: usize) -> Result<(), ParseError> {
        self.expanded_bytes += size_of::<Entry>();
        if depth > MAX_DEPTH {
            return Err(too_deep(copy.line));
        } else if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return Err(ParseError::at(
                copy.line,
                "aliases expand this file past 32 MiB; nest fewer of them",
            ));
        }
        match &copy.value {
            Value::Empty => {}
            Value::Scalar { text, .. } => self.expanded_bytes += text.len(),
            Value::List(items) => items.iter().try_for_each(|item| self.count_copy(item, depth + 1))?,
            Value::Map(entries) => entries.iter().try_for_each(|entry| {
                self.expanded_bytes += entry.key.len();
                self.count_copy(&entry.node, depth + 1)
            })?,
        }
        Ok(())
    }

    /// Reads a map. Its own keys win over those merged with `<<`, and earlier merges over later ones.
    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, ParseError> {
        let (mut entries, mut merged, mut lines) = (Vec::new(), Vec::new(), HashMap::new());
        while let Some(Node { line, value }) = self.node(depth)? {
            let Value::Scalar { text: key, quoted } = value else {
                return Err(ParseError::at(line, "a key must be text; put it in quotes"));
            };
            let node = self.node(depth)?.unwrap_or(Node { line, value: Value::Empty });
            if key == "<<" && !quoted {
                merged.extend(entries_to_merge(node.value, line)?);
            } else if let Some(first) = lines.insert(key.clone(), line) {
                return Err(ParseError::at(
                    line,
                    format!("the key {key:?} repeats line {first}; remove one"),
                ));
            } else {
                entries.push(Entry { key, line, node });
            }
        }
        let mut taken: HashSet<String> = lines.into_keys().collect();
        entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
        Ok(entries)
    }
}

fn entries_to_merge(value: Value, line: usize) -> Result<Vec<Entry>, ParseError> {
    match value {
        Value::Empty => Ok(Vec::new()),
        Value::Map(entries) => Ok(entries),
        Value::List(maps) => {
            let each = maps.into_iter().map(|map| entries_to_merge(map.value, line));
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        }
        Value::Scalar { .. } => Err(ParseError::at(line, "<< merges keys; write it as <<: *anchor")),
    }
}

fn too_deep(line: usize) -> ParseError {
    ParseError::at(line, format!("this is nested more than {MAX_DEPTH} levels deep; flatten it"))
}
