//! RocketMQ's SQL92 dialect, and paths into the body.
//!
//! From loosest to tightest: `OR`; `AND`; `=`, `<>`, `IS`; the other comparisons; prefix `NOT`, `+`, `-`.

use std::cmp::Ordering;

use super::lexer::{self, Fault, Token};

/// Of parentheses, prefixes and chained comparisons. It bounds every recursion over the tree.
const MAX_DEPTH: usize = 64;
const BODY: &str = "body";
const KEYWORDS: [&str; 12] = [
    "AND",
    "BETWEEN",
    "CONTAINS",
    "ENDSWITH",
    "FALSE",
    "IN",
    "IS",
    "NOT",
    "NULL",
    "OR",
    "STARTSWITH",
    "TRUE",
];

#[derive(Debug)]
pub struct Query {
    pub condition: Expression,
    pub reads_body: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    Member(String),
    Index(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Anywhere,
    Start,
    End,
}

#[derive(Clone, Debug)]
pub enum Expression {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Property(String),
    /// The property `body` if the message has one, and otherwise the body as text.
    BodyText,
    BodyPath(Vec<Step>),
    Negate(Box<Self>),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    IsNull(Box<Self>),
    Equal(Box<[Self; 2]>),
    /// True if the operands compare as one of the two given.
    Order(Box<[Self; 2]>, [Ordering; 2]),
    Between(Box<[Self; 3]>),
    /// The list is sorted.
    In(Box<Self>, Vec<String>),
    /// Its negation is false for a missing operand too, so it is no `Not`.
    Contains {
        within: Box<Self>,
        text: String,
        place: Place,
        is_negated: bool,
    },
}

use Expression as E;

impl Expression {
    fn is_variable(&self) -> bool {
        matches!(self, E::Property(_) | E::BodyPath(_))
    }

    fn number(&self) -> Option<f64> {
        match *self {
            E::Integer(integer) => Some(integer as f64),
            E::Float(float) => Some(float),
            _ => None,
        }
    }

    fn is_numeric(&self) -> bool {
        self.is_variable() || self.number().is_some() || matches!(self, E::Negate(_))
    }

    fn is_condition(&self) -> bool {
        self.is_variable() || !(self.is_numeric() || matches!(self, E::Text(_)))
    }

    fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { E::Not(Box::new(self)) } else { self }
    }
}

pub fn parse(source: &str) -> Result<Query, Fault> {
    let mut parser = Parser { tokens: lexer::tokens(source)?, next: 0, depth: 0, reads_body: false };
    let condition = parser.checked(Parser::disjunction, E::is_condition, "a filter must be true or false")?;
    if *parser.peek() != Token::End {
        return Err(parser.fault("expected AND, OR, a comparison or the end"));
    }
    Ok(Query { condition, reads_body: parser.reads_body })
}

type Parsed = Result<Expression, Fault>;

struct Parser<'a> {
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
    reads_body: bool,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next].1
    }

    fn offset(&self) -> usize {
        self.tokens[self.next].0
    }

    fn fault(&self, what: impl Into<String>) -> Fault {
        Fault::new(self.offset(), what)
    }

    /// Takes the next token if it is this symbol, or this keyword in any letter case.
    fn take(&mut self, wanted: &str) -> bool {
        let found =
            matches!(self.peek(), Token::Word(it) | Token::Symbol(it) if it.eq_ignore_ascii_case(wanted));
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, wanted: &str) -> Result<(), Fault> {
        if self.take(wanted) { Ok(()) } else { Err(self.fault(format!("expected {wanted}"))) }
    }

    fn text(&mut self) -> Result<String, Fault> {
        let Token::Text(text) = self.peek().clone() else {
            return Err(self.fault("expected text in single quotes"));
        };
        self.next += 1;
        Ok(text)
    }

    fn checked(&mut self, part: fn(&mut Self) -> Parsed, is_fit: fn(&E) -> bool, complaint: &str) -> Parsed {
        let at = self.offset();
        Some(part(self)?).filter(is_fit).ok_or_else(|| Fault::new(at, complaint))
    }

    fn deepen(&mut self) -> Result<(), Fault> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            Err(self.fault(format!("the filter nests deeper than {MAX_DEPTH}")))
        } else {
            Ok(())
        }
    }

    fn disjunction(&mut self) -> Parsed {
        self.list("OR", Self::conjunction, E::Any)
    }

    fn conjunction(&mut self) -> Parsed {
        self.list("AND", Self::equality, E::All)
    }

    fn list(&mut self, joint: &str, part: fn(&mut Self) -> Parsed, join: fn(Vec<E>) -> E) -> Parsed {
        let (depth, mut parts) = (self.depth, Vec::new());
        while parts.is_empty() || self.take(joint) {
            parts.push((self.offset(), part(self)?));
            self.depth = depth;
        }
        if parts.len() == 1 {
            return Ok(parts.remove(0).1);
        }
        match parts.iter().find(|(_, part)| !part.is_condition()) {
            Some(&(at, _)) => Err(Fault::new(at, format!("{joint} joins things that are true or false"))),
            None => Ok(join(parts.into_iter().map(|(_, part)| part).collect())),
        }
    }

    fn equality(&mut self) -> Parsed {
        const NO_NULL: &str = "nothing equals NULL; write IS NULL or IS NOT NULL";
        let (at, mut left) = (self.offset(), self.comparison()?);
        loop {
            left = if self.take("IS") {
                let is_negated = self.take("NOT");
                self.expect("NULL")?;
                E::IsNull(Box::new(left)).negated_if(is_negated)
            } else if let Some(symbol) = ["=", "<>"].into_iter().find(|symbol| self.take(symbol)) {
                if matches!(left, E::Null) {
                    return Err(Fault::new(at, NO_NULL));
                }
                let right = self.checked(Self::comparison, |right| !matches!(right, E::Null), NO_NULL)?;
                E::Equal(Box::new([left, right])).negated_if(symbol == "<>")
            } else {
                return Ok(left);
            };
            self.deepen()?;
        }
    }

    fn comparison(&mut self) -> Parsed {
        use Ordering::{Equal, Greater, Less};
        const ORDERS: [(&str, [Ordering; 2]); 4] =
            [("<", [Less; 2]), ("<=", [Less, Equal]), (">", [Greater; 2]), (">=", [Greater, Equal])];
        const PLACES: [(&str, Place); 3] =
            [("CONTAINS", Place::Anywhere), ("STARTSWITH", Place::Start), ("ENDSWITH", Place::End)];
        const NOT_NUMERIC: &str = "only numbers can be put in order";

        let (at, left) = (self.offset(), self.prefixed()?);
        let fit = |left: E, is_fit: fn(&E) -> bool, what| {
            Some(left).filter(is_fit).ok_or_else(|| Fault::new(at, what))
        };
        let bound = |parser: &mut Self| parser.checked(Self::prefixed, E::is_numeric, NOT_NUMERIC);
        if let Some((_, accepted)) = ORDERS.into_iter().find(|(symbol, _)| self.take(symbol)) {
            return Ok(E::Order(Box::new([fit(left, E::is_numeric, NOT_NUMERIC)?, bound(self)?]), accepted));
        }

        let is_negated = self.take("NOT");
        if self.take("BETWEEN") {
            let (left, low_at, low) = (fit(left, E::is_numeric, NOT_NUMERIC)?, self.offset(), bound(self)?);
            self.expect("AND")?;
            let high = bound(self)?;
            if low.number().zip(high.number()).is_some_and(|(low, high)| low > high) {
                return Err(Fault::new(low_at, "the lower bound is above the upper one"));
            }
            Ok(E::Between(Box::new([left, low, high])).negated_if(is_negated))
        } else if self.take("IN") {
            let left = fit(left, E::is_variable, "IN tests a property or a part of the body")?;
            Ok(E::In(Box::new(left), self.texts()?).negated_if(is_negated))
        } else if let Some((_, place)) = PLACES.into_iter().find(|(keyword, _)| self.take(keyword)) {
            let is_body = matches!(&left, E::Property(name) if name == BODY);
            self.reads_body |= is_body;
            let within = Box::new(if is_body { E::BodyText } else { left });
            Ok(E::Contains { within, text: self.text()?, place, is_negated })
        } else if is_negated {
            Err(self.fault("expected BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH"))
        } else {
            Ok(left)
        }
    }

    fn texts(&mut self) -> Result<Vec<String>, Fault> {
        self.expect("(")?;
        let mut texts = vec![self.text()?];
        while self.take(",") {
            texts.push(self.text()?);
        }
        texts.sort_unstable();
        self.expect(")").map(|()| texts)
    }

    fn prefixed(&mut self) -> Parsed {
        let Some(prefix) = ["NOT", "+", "-", "("].into_iter().find(|prefix| self.take(prefix)) else {
            return self.primary(1);
        };
        self.deepen()?;
        let operand = match prefix {
            "NOT" => {
                E::Not(Box::new(self.checked(Self::prefixed, E::is_condition, "NOT needs true or false")?))
            }
            "+" => self.prefixed()?,
            "-" if matches!(self.peek(), Token::Integer(_) | Token::Float(_)) => self.primary(-1)?,
            "-" => E::Negate(Box::new(self.prefixed()?)),
            _ => self.disjunction().and_then(|inner| self.expect(")").map(|()| inner))?,
        };
        self.depth -= 1;
        Ok(operand)
    }

    fn primary(&mut self, sign: i8) -> Parsed {
        let is = |word: &str, keyword| word.eq_ignore_ascii_case(keyword);
        let expression = match self.peek().clone() {
            Token::Text(text) => E::Text(text),
            Token::Float(float) => E::Float(float * f64::from(sign)),
            Token::Integer(integer) => E::Integer(
                (integer * i128::from(sign)).try_into().map_err(|_| self.fault("the number is too large"))?,
            ),
            Token::Word(word) if is(word, "NULL") => E::Null,
            Token::Word(word) if is(word, "TRUE") || is(word, "FALSE") => E::Boolean(is(word, "TRUE")),
            Token::Word(word) if !KEYWORDS.iter().any(|keyword| is(word, keyword)) => {
                E::Property(word.into())
            }
            _ => return Err(self.fault("expected a name, a number, or text in single quotes")),
        };
        self.next += 1;
        if matches!(&expression, E::Property(name) if name == BODY) { self.path() } else { Ok(expression) }
    }

    /// No name may have a dot or a bracket, so no filter that RocketMQ takes is read as a path.
    fn path(&mut self) -> Parsed {
        let mut steps = Vec::new();
        while let Some(opening) = [".", "["].into_iter().find(|symbol| self.take(symbol)) {
            steps.push(match (opening, self.peek()) {
                (".", Token::Word(name)) => Step::Member((*name).into()),
                ("[", Token::Text(name)) => Step::Member(name.clone()),
                ("[", &Token::Integer(index)) => Step::Index(index.try_into().unwrap_or(usize::MAX)),
                _ => return Err(self.fault("expected a step such as .name, ['name'] or [0]")),
            });
            self.next += 1;
            if opening == "[" {
                self.expect("]")?;
            }
        }
        self.reads_body |= !steps.is_empty();
        Ok(if steps.is_empty() { E::Property(BODY.into()) } else { E::BodyPath(steps) })
    }
}
