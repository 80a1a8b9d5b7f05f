//! The words of the SQL dialect.

/// `at` is a byte offset into the expression.
pub struct Fault {
    pub at: usize,
    pub what: String,
}

impl Fault {
    pub fn new(at: usize, what: impl Into<String>) -> Self {
        Self { at, what: what.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    /// A keyword or a name.
    Word(&'a str),
    Text(String),
    Integer(i128),
    Float(f64),
    Symbol(&'static str),
    End,
}

/// Longer ones come before those that they start with.
const SYMBOLS: [&str; 14] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", "[", "]", ",", "+", "-", "."];

/// Each token with its offset. The last is [`Token::End`].
pub fn tokens(source: &str) -> Result<Vec<(usize, Token<'_>)>, Fault> {
    let (mut tokens, mut rest) = (Vec::new(), source);
    loop {
        rest = rest.trim_start();
        let at = source.len() - rest.len();
        let fault = |what| Fault::new(at, what);
        let (token, len) = match rest.as_bytes() {
            [] => {
                tokens.push((at, Token::End));
                return Ok(tokens);
            }
            [b'-', b'-', ..] => (None, rest.find(['\n', '\r']).unwrap_or(rest.len())),
            [b'/', b'*', ..] => {
                (None, rest[2..].find("*/").ok_or_else(|| fault("the comment does not end"))? + 4)
            }
            [b'\'', ..] => text(rest).ok_or_else(|| fault("the text has no closing quote"))?,
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                number(rest).ok_or_else(|| fault("this is no number"))?
            }
            [first, ..] if is_in_word(*first) => {
                let len = rest.bytes().take_while(|&byte| is_in_word(byte)).count();
                (Some(Token::Word(&rest[..len])), len)
            }
            [b'!', b'=', ..] => return Err(fault("write <> for \"is not equal to\"")),
            [b'"', ..] => return Err(fault("text goes in single quotes")),
            _ => {
                let symbol = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol));
                let symbol = symbol.ok_or_else(|| fault("this character has no meaning here"))?;
                (Some(Token::Symbol(symbol)), symbol.len())
            }
        };
        tokens.extend(token.map(|token| (at, token)));
        rest = &rest[len..];
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

fn text(source: &str) -> Option<(Option<Token<'_>>, usize)> {
    let mut len = 0;
    // A doubled quote ends one quoted piece and starts the next.
    while source[len..].starts_with('\'') {
        len += source[len + 1..].find('\'')? + 2;
    }
    Some((Some(Token::Text(source[1..len - 1].replace("''", "'"))), len))
}

fn number(source: &str) -> Option<(Option<Token<'_>>, usize)> {
    let bytes = source.as_bytes();
    let is_exponent_sign =
        |at: usize| matches!(bytes[at], b'+' | b'-') && bytes[at - 1].eq_ignore_ascii_case(&b'e');
    let len = (0..bytes.len())
        .take_while(|&at| is_in_word(bytes[at]) || bytes[at] == b'.' || is_exponent_sign(at))
        .count();
    let literal = &source[..len];
    let token = match literal.strip_suffix(['l', 'L']).unwrap_or(literal).parse() {
        Ok(integer) => Token::Integer(integer),
        Err(_) => Token::Float(literal.parse().ok().filter(|float: &f64| float.is_finite())?),
    };
    Some((Some(token), len))
}
