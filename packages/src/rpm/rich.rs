//! rpm's boolean dependencies, such as `(a >= 1 or (b if c))`.

use crate::relation::{Capability, Expr, Op};

/// Bounds the recursion of everything that walks an expression.
const MAX_DEPTH: usize = 32;

pub fn parse(text: &str) -> Option<Expr<'_>> {
    let mut rest = Rest(text);
    rest.operand(0).filter(|_| rest.0.trim().is_empty())
}

#[derive(Clone, Copy)]
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn operand(&mut self, depth: usize) -> Option<Expr<'a>> {
        if self.eat('(') {
            return self.group(depth + 1);
        }
        let name = self.word()?;
        let mut ahead = *self;
        let op = ahead.word().and_then(|sign| match sign {
            "==" => Some(Op::Equal),
            "=<" => Some(Op::AtMost),
            "=>" => Some(Op::AtLeast),
            _ => Op::from_sign(sign),
        });
        let Some(op) = op else { return Some(Expr::Has(Capability { name, range: None })) };
        *self = ahead;
        Some(Expr::Has(Capability { name, range: Some((op, self.word()?)) }))
    }

    /// What follows an opening parenthesis, up to the closing one.
    fn group(&mut self, depth: usize) -> Option<Expr<'a>> {
        if depth > MAX_DEPTH {
            return None;
        }
        let (mut parts, mut words) = (vec![self.operand(depth)?], Vec::new());
        while !self.eat(')') {
            words.push(self.word()?);
            parts.push(self.operand(depth)?);
        }
        let all = |word| words.iter().all(|own| *own == word);
        Some(match words[..] {
            [] => parts.pop()?,
            _ if all("and") => Expr::All(parts),
            _ if all("or") => Expr::Any(parts),
            _ if all("with") => Expr::With(parts),
            ["without"] => Expr::Without(parts.try_into().ok()?),
            [word @ ("if" | "unless")] | [word @ ("if" | "unless"), "else"] => {
                parts.resize(3, if word == "if" { Expr::TRUE } else { Expr::FALSE });
                let [first, condition, other] = parts.try_into().ok()?;
                Expr::If(Box::new(match word {
                    "if" => [condition, first, other],
                    _ => [condition, other, first],
                }))
            }
            _ => return None,
        })
    }

    fn eat(&mut self, mark: char) -> bool {
        self.0.trim_start().strip_prefix(mark).map(|rest| self.0 = rest).is_some()
    }

    /// A name may hold parentheses of its own: `libc.so.6()(64bit)`.
    fn word(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start();
        let mut open = 0;
        let end = text.find(|c: char| {
            open += i32::from(c == '(') - i32::from(c == ')');
            c.is_whitespace() || open < 0
        });
        let word;
        (word, self.0) = text.split_at(end.unwrap_or(text.len()));
        Some(word).filter(|word| !word.is_empty())
    }
}
