//! A tool's parameters. One declaration gives both the schema and the check, so they cannot disagree.

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

/// No parameter (`()`), one ([`Integer`], [`Choice`], [`Flag`]), the fields of a type
/// ([`Typed`](crate::Typed)), those of a JSON Schema ([`Schema`](crate::Schema)), or a pair of these.
pub trait Parameters: Send + Sync + 'static {
    type Values: Send;

    /// Adds each parameter's JSON Schema under its name.
    fn describe(&self, properties: &mut Object);

    /// Takes the values from a call's arguments, or says what is wrong with them.
    fn read(&self, arguments: &Object) -> Result<Self::Values, String>;

    /// Whether a call may leave this parameter out. One whose schema has a `default` always may.
    fn is_optional(&self, _name: &str) -> bool {
        false
    }
}

impl Parameters for () {
    type Values = ();

    fn describe(&self, _: &mut Object) {}

    fn read(&self, _: &Object) -> Result<(), String> {
        Ok(())
    }
}

impl<A: Parameters, B: Parameters> Parameters for (A, B) {
    type Values = (A::Values, B::Values);

    fn describe(&self, properties: &mut Object) {
        self.0.describe(properties);
        self.1.describe(properties);
    }

    fn read(&self, arguments: &Object) -> Result<Self::Values, String> {
        Ok((self.0.read(arguments)?, self.1.read(arguments)?))
    }

    fn is_optional(&self, name: &str) -> bool {
        self.0.is_optional(name) || self.1.is_optional(name)
    }
}

/// A whole number within a range. Models often quote numbers, so `"50"` is as good as `50`.
pub struct Integer {
    name: &'static str,
    description: &'static str,
    range: RangeInclusive<i32>,
    unit: &'static str,
}

impl Integer {
    pub const fn new(name: &'static str, description: &'static str, range: RangeInclusive<i32>) -> Self {
        Self { name, description, range, unit: "" }
    }

    /// Sets the unit that follows the range in an error message.
    pub const fn with_unit(self, unit: &'static str) -> Self {
        Self { unit, ..self }
    }
}

impl Parameters for Integer {
    type Values = i32;

    fn describe(&self, properties: &mut Object) {
        let schema = json!({
            "type": "integer",
            "description": self.description,
            "minimum": self.range.start(),
            "maximum": self.range.end(),
        });
        properties.insert(self.name.into(), schema);
    }

    fn read(&self, arguments: &Object) -> Result<i32, String> {
        let Self { name, range, unit, .. } = self;
        let to = if *range.start() < 0 { " to " } else { "-" };
        let allowed = || format!("{}{to}{} {unit}", range.start(), range.end()).trim_end().to_owned();
        let number = match arguments.get(*name) {
            None => return Err(format!("{name} is missing; it must be {}", allowed())),
            Some(Value::String(text)) => text.trim().parse().ok(),
            Some(other) => other.as_f64(),
        };
        // The cast saturates, which leaves a huge number out of range.
        match number.filter(|number| number.fract() == 0.0).map(|number| number as i32) {
            Some(number) if range.contains(&number) => Ok(number),
            Some(_) => Err(format!("{name} must be {}", allowed())),
            None => Err(format!("{name} must be a whole number, {}", allowed())),
        }
    }
}

/// True or false, and false when it is left out.
pub struct Flag {
    name: &'static str,
    description: &'static str,
}

impl Flag {
    pub const fn new(name: &'static str, description: &'static str) -> Self {
        Self { name, description }
    }
}

impl Parameters for Flag {
    type Values = bool;

    fn describe(&self, properties: &mut Object) {
        properties.insert(
            self.name.into(),
            json!({"type": "boolean", "description": self.description, "default": false}),
        );
    }

    fn read(&self, arguments: &Object) -> Result<bool, String> {
        let flag = match arguments.get(self.name) {
            None | Some(Value::Null) => Some(false),
            Some(Value::String(text)) => text.trim().to_lowercase().parse().ok(),
            Some(other) => other.as_bool(),
        };
        flag.ok_or_else(|| format!("{} must be true or false", self.name))
    }
}

/// An enum whose variants are spelled as words. Declare one with [`words!`](crate::words).
pub trait Word: Copy + Send + Sync + 'static {
    const ALL: &'static [Self];

    fn word(self) -> &'static str;

    fn from_word(word: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|variant| variant.word() == word)
    }
}

/// Declares an enum that implements [`Word`].
///
/// ```
/// use fleet_kit::Word;
///
/// fleet_kit::words! {
///     pub enum Grip { Open = "open", Closed = "closed" }
/// }
/// assert_eq!(Grip::from_word("open"), Some(Grip::Open));
/// ```
#[macro_export]
macro_rules! words {
    ($(#[$attribute:meta])* $visibility:vis enum $name:ident { $($variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        $visibility enum $name { $($variant),+ }

        impl $crate::Word for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }
    };
}

/// One of the words of `W`.
pub struct Choice<W> {
    name: &'static str,
    description: &'static str,
    words: PhantomData<W>,
}

impl<W: Word> Choice<W> {
    pub const fn new(name: &'static str, description: &'static str) -> Self {
        Self { name, description, words: PhantomData }
    }

    fn words() -> Vec<&'static str> {
        W::ALL.iter().map(|variant| variant.word()).collect()
    }
}

impl<W: Word> Parameters for Choice<W> {
    type Values = W;

    fn describe(&self, properties: &mut Object) {
        let schema = json!({"type": "string", "description": self.description, "enum": Self::words()});
        properties.insert(self.name.into(), schema);
    }

    fn read(&self, arguments: &Object) -> Result<W, String> {
        let chosen = arguments.get(self.name).and_then(Value::as_str).and_then(W::from_word);
        let missing = if arguments.contains_key(self.name) { "" } else { " is missing; it" };
        chosen.ok_or_else(|| format!("{}{missing} must be one of: {}", self.name, Self::words().join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REACH: Integer = Integer::new("reach", "", 20..=500).with_unit("cm");

    words! {
        enum Grip { Open = "open", Closed = "closed" }
    }

    fn read<P: Parameters>(parameters: P, arguments: Value) -> Result<P::Values, String> {
        parameters.read(arguments.as_object().unwrap())
    }

    #[test]
    fn a_whole_number_may_be_spelled_in_any_way() {
        for fifty in [json!(50), json!(50.0), json!("50"), json!(" 50.0 ")] {
            assert_eq!(read(REACH, json!({"reach": fifty})), Ok(50));
        }
    }

    #[test]
    fn a_number_out_of_range_is_told_the_range() {
        for reach in [json!(19), json!(501), json!(-50), json!(4_294_967_346_u64), json!("1e300")] {
            assert_eq!(read(REACH, json!({"reach": reach})).unwrap_err(), "reach must be 20-500 cm");
        }
        assert_eq!(
            read(Integer::new("tilt", "", -90..=90), json!({"tilt": 91})).unwrap_err(),
            "tilt must be -90 to 90"
        );
    }

    #[test]
    fn anything_else_is_not_a_whole_number() {
        for reach in [json!(50.5), json!("far"), json!("NaN"), json!("inf"), json!(true), json!(null)] {
            assert!(read(REACH, json!({"reach": reach})).unwrap_err().contains("whole number"));
        }
        assert!(read(REACH, json!({})).unwrap_err().contains("missing"));
    }

    #[test]
    fn a_flag_is_false_unless_it_is_given() {
        let wait = |arguments| read(Flag::new("wait", ""), arguments).ok();
        let given = [json!({}), json!({"wait": true}), json!({"wait": "True"}), json!({"wait": 2})];
        assert_eq!(given.map(wait), [Some(false), Some(true), Some(true), None]);
    }

    #[test]
    fn a_wrong_word_is_told_the_right_ones() {
        let both = || (Choice::<Grip>::new("grip", ""), REACH);
        assert_eq!(read(both(), json!({"grip": "open", "reach": 20})), Ok((Grip::Open, 20)));
        assert_eq!(read(both(), json!({"grip": "ajar"})).unwrap_err(), "grip must be one of: open, closed");
    }
}
