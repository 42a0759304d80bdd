//! Names as people type them.

use unicode_normalization::UnicodeNormalization;

/// Drops case, accents, invisible marks and extra spaces. `_` and `-` become spaces, unless `-` is a minus
/// sign.
pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    let mut letters = text.nfkd().flat_map(char::to_uppercase).flat_map(char::to_lowercase).peekable();
    while let Some(c) = letters.next() {
        let is_sign =
            !folded.ends_with(char::is_alphanumeric) && letters.peek().is_some_and(char::is_ascii_digit);
        match c {
            '-' | '\u{2010}'..='\u{2015}' | '\u{2212}' if is_sign => folded.push('-'),
            '\u{300}'..='\u{36f}' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{feff}' => {}
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' => folded.push('d'),
            '‘' | '’' => folded.push('\''),
            '_' | '-' | '\u{2010}'..='\u{2015}' => folded.push(' '),
            _ => folded.push(c),
        }
    }
    folded.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_same_however_it_is_typed() {
        for typed in ["Große Küche", " GROSSE   KUCHE\u{a0}", "große_ku\u{308}che", "\u{feff}Große–Küche"]
        {
            assert_eq!(fold(typed), "grosse kuche");
        }
        assert_ne!(fold("がっこう"), fold("かっこう"));
    }
}
