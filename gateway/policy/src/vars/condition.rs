//! Compiled `vars`, and their evaluation.

use super::number::Number;
use super::variable::{Variable, same};
use super::{Scratch, Unread, View};
use crate::pattern::{Pattern, Searches};
use gateway_wire::list_items;
use ipnet::IpNet;
use std::cmp::Ordering;
use std::net::IpAddr;
use std::sync::Arc;

#[derive(Debug)]
pub(crate) enum Condition {
    Rule(Rule),
    Group {
        any: bool,
        negated: bool,
        members: Vec<Condition>,
    },
}

impl Condition {
    /// Asks for a body only when a rule that is reached needs it; evaluate again once it is read.
    #[inline(always)]
    pub fn holds(&self, view: &View, scratch: &mut Scratch) -> Result<bool, Unread> {
        match self {
            Condition::Rule(rule) => rule.holds(view, scratch),
            Condition::Group {
                any,
                negated,
                members,
            } => Ok(any_is(*any, members, view, scratch)? == (any != negated)),
        }
    }
}

/// The recursion is here, so that a group's rules run in one loop with no calls.
#[inline(never)]
fn any_is(
    verdict: bool,
    members: &[Condition],
    view: &View,
    scratch: &mut Scratch,
) -> Result<bool, Unread> {
    for member in members {
        if member.holds(view, scratch)? == verdict {
            return Ok(true);
        }
    }
    Ok(false)
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub(super) variable: Variable,
    pub(super) test: Test,
    pub(super) negated: bool,
    /// As the configuration has it.
    pub written: Box<str>,
}

impl Rule {
    /// Most rules compare a part of the head with a text.
    #[inline(always)]
    fn holds(&self, view: &View, scratch: &mut Scratch) -> Result<bool, Unread> {
        if let Test::Equals(Operand::Text(text)) = &self.test
            && self.variable.is_of_the_head()
        {
            let value = self.variable.read(view, &mut scratch.value);
            return Ok(same(value.unwrap_or_default(), text) != self.negated);
        }
        self.holds_in_general(view, scratch)
    }

    #[inline(never)]
    fn holds_in_general(&self, view: &View, scratch: &mut Scratch) -> Result<bool, Unread> {
        self.variable.ready(view.transaction)?;
        if let Test::Has(operand) = &self.test
            && let Some(has) = self.json_list_has(operand, view, &mut scratch.value)
        {
            return Ok(has != self.negated);
        }
        let value = self.variable.read(view, &mut scratch.value);
        let passes = match &self.test {
            // A regex may spell a path with its letters or with their escapes.
            Test::Matches(pattern) if matches!(self.variable, Variable::ComparableUri) => {
                let (comparable, sent) =
                    (value.unwrap_or_default(), view.transaction.request.path());
                scratch.searches.is_found(pattern, comparable)
                    || (!std::ptr::eq(comparable, sent) && scratch.searches.is_found(pattern, sent))
            }
            test => test.passes(value, &mut scratch.searches),
        };
        Ok(passes != self.negated)
    }

    /// `None` unless the variable is a list in a JSON body.
    #[inline(never)]
    fn json_list_has(&self, operand: &Operand, view: &View, scratch: &mut Vec<u8>) -> Option<bool> {
        let mut items = self.variable.json(view, scratch)?.items()?;
        Some(items.any(|item| {
            item.text(scratch)
                .is_some_and(|text| operand.equals(Some(text)))
        }))
    }

    pub fn value<'a>(&self, view: &View<'a>, scratch: &'a mut Scratch) -> Option<&'a [u8]> {
        self.variable.read(view, &mut scratch.value)
    }
}

#[derive(Debug)]
pub(super) enum Operand {
    Null,
    Text(Box<[u8]>),
    Number(Number),
}

impl Operand {
    fn equals(&self, value: Option<&[u8]>) -> bool {
        match self {
            Operand::Null => value.is_none(),
            Operand::Text(text) => same(value.unwrap_or_default(), text),
            Operand::Number(number) => value
                .and_then(Number::parse)
                .is_some_and(|value| value.compare(*number).is_eq()),
        }
    }
}

/// The operands of `in`, sorted so that a long list costs little more than a short one.
#[derive(Debug, Default)]
pub(super) struct Members {
    null: bool,
    texts: Vec<Box<[u8]>>,
    numbers: Vec<Number>,
}

impl Members {
    /// `None` if an operand is.
    pub fn new(operands: impl ExactSizeIterator<Item = Option<Operand>>) -> Option<Self> {
        // A vector that grows holds two copies for a moment, so each is sized when it is first used.
        fn push<T>(list: &mut Vec<T>, item: T, most: usize) {
            list.reserve_exact(most - list.len());
            list.push(item);
        }
        let (mut members, most) = (Members::default(), operands.len());
        for operand in operands {
            match operand? {
                Operand::Null => members.null = true,
                Operand::Text(text) => push(&mut members.texts, text, most),
                Operand::Number(number) => push(&mut members.numbers, number, most),
            }
        }
        members.texts.sort_unstable();
        members.numbers.sort_unstable_by(|a, b| a.compare(*b));
        Some(members)
    }

    fn contain(&self, value: Option<&[u8]>) -> bool {
        let text = value.unwrap_or_default();
        let has_number = |number| {
            self.numbers
                .binary_search_by(|member| member.compare(number))
                .is_ok()
        };
        (self.null && value.is_none())
            || self
                .texts
                .binary_search_by(|member| (**member).cmp(text))
                .is_ok()
            || (!self.numbers.is_empty() && Number::parse(text).is_some_and(has_number))
    }
}

#[derive(Debug)]
pub(super) enum Test {
    Equals(Operand),
    Ordered(fn(Ordering) -> bool, Number),
    Matches(Arc<Pattern>),
    In(Box<Members>),
    Has(Operand),
    /// Sorted and disjoint.
    Within(Vec<IpNet>),
}

impl Test {
    fn passes(&self, value: Option<&[u8]>, searches: &mut Searches) -> bool {
        let text = value.unwrap_or_default();
        match self {
            Test::Equals(operand) => operand.equals(value),
            Test::Ordered(accepts, bound) => {
                Number::parse(text).is_some_and(|number| accepts(number.compare(*bound)))
            }
            Test::Matches(pattern) => searches.is_found(pattern, text),
            Test::In(members) => members.contain(value),
            Test::Has(operand) => list_items(text).any(|part| operand.equals(Some(part))),
            Test::Within(networks) => {
                let address = str::from_utf8(text)
                    .ok()
                    .and_then(|text| text.parse::<IpAddr>().ok());
                address
                    .map(|address| address.to_canonical())
                    .is_some_and(|address| {
                        let below =
                            networks.partition_point(|network| network.network() <= address);
                        networks[..below]
                            .last()
                            .is_some_and(|network| network.contains(&address))
                    })
            }
        }
    }
}
