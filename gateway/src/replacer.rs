//! Replaces texts in a stream, wherever its pieces are split and however they are escaped.

#[derive(Default)]
pub struct Replacer {
    patterns: Vec<Pattern>,
    /// The end of the last piece, if a match may begin there.
    held: Vec<u8>,
}

struct Pattern {
    /// Each character's spellings. Every encoder has its own idea of which ones to escape.
    characters: Vec<Vec<Vec<u8>>>,
    replacement: Vec<u8>,
}

enum Match {
    None,
    Whole(usize),
    /// The text ends too soon to tell.
    Open,
}

impl Replacer {
    /// `text` must not be empty.
    pub fn add(&mut self, text: &str, replacement: &[u8]) {
        self.patterns.push(Pattern {
            characters: text.chars().map(spellings).collect(),
            replacement: replacement.to_vec(),
        });
    }

    /// Gives all that can no longer be part of a match, so a live stream is not held up.
    pub fn feed(&mut self, piece: &[u8]) -> Vec<u8> {
        let text = [&std::mem::take(&mut self.held), piece].concat();
        let (replaced, undecided) = self.replace(&text, true);
        self.held = undecided.to_vec();
        replaced
    }

    pub fn finish(self) -> Vec<u8> {
        self.whole(&self.held)
    }

    pub fn whole(&self, text: &[u8]) -> Vec<u8> {
        self.replace(text, false).0
    }

    fn replace<'a>(&self, mut text: &'a [u8], may_go_on: bool) -> (Vec<u8>, &'a [u8]) {
        let mut may_begin = [false; 256];
        for first in self.patterns.iter().flat_map(|it| &it.characters[0]) {
            may_begin[usize::from(first[0])] = true;
        }
        let mut replaced = Vec::with_capacity(text.len());
        while let Some(start) = text.iter().position(|byte| may_begin[usize::from(*byte)]) {
            replaced.extend(&text[..start]);
            text = &text[start..];
            // One secret may begin with another, so the longest match wins.
            let mut longest = (1, None);
            for pattern in &self.patterns {
                match pattern.at_start_of(text, may_go_on) {
                    Match::Open => return (replaced, text),
                    Match::Whole(length) if length >= longest.0 => {
                        longest = (length, Some(pattern))
                    }
                    _ => {}
                }
            }
            replaced.extend(longest.1.map_or(&text[..1], |it| &it.replacement));
            text = &text[longest.0..];
        }
        replaced.extend(text);
        (replaced, &[])
    }
}

impl Pattern {
    fn at_start_of(&self, text: &[u8], may_go_on: bool) -> Match {
        // There can be several, since `%` and `\` begin their own escapes.
        let mut ends = vec![0];
        for spellings in &self.characters {
            for end in std::mem::take(&mut ends) {
                for spelling in spellings {
                    if text[end..].starts_with(spelling) {
                        ends.push(end + spelling.len());
                    } else if may_go_on && spelling.starts_with(&text[end..]) {
                        return Match::Open;
                    }
                }
            }
            ends.sort_unstable();
            ends.dedup();
            if ends.is_empty() {
                break;
            }
        }
        ends.last().map_or(Match::None, |end| Match::Whole(*end))
    }
}

/// As it is, and as JSON or a URL may have it.
fn spellings(character: char) -> Vec<Vec<u8>> {
    let mut all = vec![character.to_string()];
    if !character.is_ascii_alphanumeric() {
        let in_url: String = all[0].bytes().map(|byte| format!("%{byte:02x}")).collect();
        let in_json: String = all[0]
            .encode_utf16()
            .map(|unit| format!("\\u{unit:04x}"))
            .collect();
        let capitals = [
            in_url.to_uppercase(),
            in_json.to_uppercase().replace('U', "u"),
        ];
        all.extend(
            capitals
                .into_iter()
                .chain([in_url, in_json, format!("\\{character}")]),
        );
        all.extend((character == ' ').then(|| "+".into()));
        // A header's value can hold no other control character.
        all.extend((character == '\t').then(|| r"\t".into()));
    }
    all.into_iter().map(String::into_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_split_of_a_stream_and_no_escape_lets_a_match_through() {
        let mut random = fastrand::Rng::with_seed(1);
        let spelled = ["aa+/%", "aa%2B%2f%25", r"aa\u002B\/%", r"aa\u002b/\u0025"];
        for _ in 0..2000 {
            let (mut text, mut expected) = (String::new(), String::new());
            for _ in 0..20 {
                let other = ["a", "aa", "aa+", "c", "aa%2Bc"][random.usize(..5)];
                let secret = random.bool().then(|| spelled[random.usize(..4)]);
                text += secret.unwrap_or(other);
                expected += secret.map_or(other, |_| "<>");
            }
            let mut replacer = Replacer::default();
            replacer.add("aa+/%", b"<>");
            let (mut rest, mut seen) = (text.as_bytes(), Vec::new());
            while !rest.is_empty() {
                let size = random.usize(1..=rest.len().min(5));
                seen.extend(replacer.feed(rest.split_off(..size).unwrap()));
            }
            seen.extend(replacer.finish());
            assert_eq!(String::from_utf8(seen).unwrap(), expected);
        }
    }

    #[test]
    fn a_tab_is_found_as_json_writes_it() {
        let mut replacer = Replacer::default();
        replacer.add("a\tb", b"x");
        assert_eq!(replacer.whole(br#""a\tb""#), br#""x""#);
    }

    #[test]
    fn what_cannot_begin_a_match_is_passed_on_at_once() {
        let mut replacer = Replacer::default();
        replacer.add("secret", b"x");
        assert_eq!(replacer.feed(b"data: 1\n\n"), b"data: 1\n\n");
        assert_eq!(replacer.feed(b"a sec"), b"a ");
    }
}
