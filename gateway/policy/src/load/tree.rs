//! A parsed document in which every value knows its place.
//!
//! serde_yaml has no spans, but a string that it lends points into the source, and that is one.

use super::env;
use serde::de::{
    self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, VariantAccess, Visitor,
};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::fmt;

const MAX_DEPTH: usize = 100;
pub(super) const TOO_DEEP: &str = "nested too deep: the limit is 100 levels, and 32 for conditions";

pub(super) const RUNAWAY_ALIASES: &str =
    "YAML aliases expand beyond the limit for a file of this size";

/// A value weighs this much, plus its text. Aliases may bring a document to `SPARE_WEIGHT` more
/// than a file of its size could weigh without them.
const VALUE_WEIGHT: usize = 16;
const SPARE_WEIGHT: usize = 24 << 20;

/// Identifies a value in its tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Place(u32);

pub(crate) enum Kind {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text,
    /// An unquoted `!word`.
    Tag,
    List(Vec<Place>),
    Map(Vec<(Place, Place)>),
}

/// How a value is reached from its parent.
#[derive(Clone, Copy)]
pub(super) enum Link {
    Root,
    Index(u32),
    Key(Place),
}

pub(super) struct Item<'s> {
    pub kind: Kind,
    /// A scalar as written.
    pub text: Cow<'s, str>,
    /// Of the value in the source or, where that is unknown, of the last string before it.
    pub offset: u32,
    pub parent: Place,
    pub link: Link,
}

/// Values in document order: the root is first, and a value precedes its content.
pub(super) struct Tree<'s>(Vec<Item<'s>>);

impl<'s> std::ops::Index<Place> for Tree<'s> {
    type Output = Item<'s>;

    fn index(&self, place: Place) -> &Item<'s> {
        &self.0[place.0 as usize]
    }
}

impl std::ops::IndexMut<Place> for Tree<'_> {
    fn index_mut(&mut self, place: Place) -> &mut Self::Output {
        &mut self.0[place.0 as usize]
    }
}

impl<'s> Tree<'s> {
    pub fn build<D: Deserializer<'s>>(
        parser: D,
        source: Option<&'s str>,
    ) -> Result<Self, D::Error> {
        let mut builder = Builder {
            tree: Tree(Vec::new()),
            source: source.unwrap_or_default(),
            offset: 0,
            weight_left: source.map_or(usize::MAX, |text| {
                SPARE_WEIGHT + text.len() * (VALUE_WEIGHT / 2 + 1)
            }),
        };
        Slot {
            builder: &mut builder,
            parent: Place(0),
            link: Link::Root,
            depth: 0,
        }
        .deserialize(parser)?;
        Ok(builder.tree)
    }

    /// Reads the source again, for the spelling and place of numbers and booleans: the parser gives
    /// those only to a caller who knows that a scalar comes next.
    pub fn respell<D: Deserializer<'s>>(
        &mut self,
        parser: D,
        source: &'s str,
    ) -> Result<(), D::Error> {
        Respell {
            tree: self,
            source,
            place: Place(0),
        }
        .deserialize(parser)
    }

    /// Applies merge keys, innermost first, and drops repeated keys. Returns what was wrong.
    pub fn merge(&mut self) -> Vec<(Place, &'static str)> {
        let mut problems = Vec::new();
        for place in (0..self.0.len() as u32).rev().map(Place) {
            let Kind::Map(entries) = &mut self[place].kind else {
                continue;
            };
            let mut entries = std::mem::take(entries);
            self.keep_first_of_each_key(&mut entries, |key| {
                problems.push((key, "this key is repeated"))
            });
            if let Some(index) = entries.iter().position(|entry| self[entry.0].text == "<<") {
                let (_, merged) = entries.remove(index);
                let sources = match &self[merged].kind {
                    Kind::List(sources) => sources.clone(),
                    _ => vec![merged],
                };
                for source in sources {
                    match &self[source].kind {
                        Kind::Map(inherited) => entries.extend(inherited),
                        _ => problems.push((source, "only maps can be merged")),
                    }
                }
                self.keep_first_of_each_key(&mut entries, |_| {});
                for &(key, value) in &entries {
                    self[key].parent = place;
                    self[value].parent = place;
                }
            }
            self[place].kind = Kind::Map(entries);
        }
        problems
    }

    fn keep_first_of_each_key(
        &self,
        entries: &mut Vec<(Place, Place)>,
        mut dropped: impl FnMut(Place),
    ) {
        let mut order: SmallVec<[usize; 16]> = (0..entries.len()).collect();
        let key = |index: usize| &self[entries[index].0].text;
        order.sort_by_key(|&index| key(index));
        let mut repeats: Vec<usize> = order
            .windows(2)
            .filter(|pair| key(pair[0]) == key(pair[1]))
            .map(|pair| pair[1])
            .collect();
        repeats.sort_unstable();
        let mut indices = 0..;
        entries.retain(|entry| {
            let repeated = indices
                .next()
                .is_some_and(|index| repeats.binary_search(&index).is_ok());
            if repeated {
                dropped(entry.0);
            }
            !repeated
        });
    }
}

/// Where `part` begins in `source`, counting its opening quote, if it is a part of it.
fn offset_in(source: &str, part: &str) -> Option<u32> {
    let offset = part.as_ptr().addr().checked_sub(source.as_ptr().addr())?;
    let quoted = source.get(..offset)?.ends_with(['"', '\'']);
    Some((offset - usize::from(quoted)) as u32)
}

struct Builder<'s> {
    tree: Tree<'s>,
    source: &'s str,
    offset: u32,
    weight_left: usize,
}

/// Where the next value goes.
struct Slot<'b, 's> {
    builder: &'b mut Builder<'s>,
    parent: Place,
    link: Link,
    depth: usize,
}

impl<'s> Slot<'_, 's> {
    fn fill<E: de::Error>(
        &mut self,
        kind: Kind,
        text: impl Into<Cow<'s, str>>,
    ) -> Result<Place, E> {
        let (builder, text) = (&mut *self.builder, text.into());
        if self.depth > MAX_DEPTH {
            return Err(E::custom(TOO_DEEP));
        }
        let weight_left = builder.weight_left.checked_sub(VALUE_WEIGHT + text.len());
        builder.weight_left = weight_left.ok_or_else(|| E::custom(RUNAWAY_ALIASES))?;
        let item = Item {
            kind,
            text: env::unmask(text),
            offset: builder.offset,
            parent: self.parent,
            link: self.link,
        };
        builder.tree.0.push(item);
        Ok(Place(builder.tree.0.len() as u32 - 1))
    }

    fn child(&mut self, parent: Place, link: Link) -> Slot<'_, 's> {
        Slot {
            builder: self.builder,
            parent,
            link,
            depth: self.depth + 1,
        }
    }
}

impl<'s> DeserializeSeed<'s> for Slot<'_, 's> {
    type Value = Place;

    fn deserialize<D: Deserializer<'s>>(self, parser: D) -> Result<Place, D::Error> {
        match self.link {
            // A key links to itself, and is text whatever it looks like.
            Link::Key(key) if key.0 as usize == self.builder.tree.0.len() => {
                parser.deserialize_str(self)
            }
            _ => parser.deserialize_any(self),
        }
    }
}

impl<'s> Visitor<'s> for Slot<'_, 's> {
    type Value = Place;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key or a plain value (text that starts with `{` or `[` needs quotes)")
    }

    fn visit_unit<E: de::Error>(mut self) -> Result<Place, E> {
        self.fill(Kind::Null, "null")
    }

    fn visit_none<E: de::Error>(self) -> Result<Place, E> {
        self.visit_unit()
    }

    fn visit_bool<E: de::Error>(mut self, value: bool) -> Result<Place, E> {
        self.fill(Kind::Bool(value), if value { "true" } else { "false" })
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Place, E> {
        self.visit_i128(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Place, E> {
        self.visit_i128(value.into())
    }

    fn visit_i128<E: de::Error>(mut self, value: i128) -> Result<Place, E> {
        self.fill(Kind::Integer(value), value.to_string())
    }

    fn visit_u128<E: de::Error>(mut self, value: u128) -> Result<Place, E> {
        self.fill(
            i128::try_from(value).map_or(Kind::Float(value as f64), Kind::Integer),
            value.to_string(),
        )
    }

    fn visit_f64<E: de::Error>(mut self, value: f64) -> Result<Place, E> {
        self.fill(Kind::Float(value), format!("{value:?}"))
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<Place, E> {
        self.fill(Kind::Text, text.to_owned())
    }

    fn visit_borrowed_str<E: de::Error>(mut self, text: &'s str) -> Result<Place, E> {
        self.builder.offset = offset_in(self.builder.source, text).unwrap_or(self.builder.offset);
        self.fill(Kind::Text, text)
    }

    fn visit_enum<A: de::EnumAccess<'s>>(mut self, tagged: A) -> Result<Place, A::Error> {
        let (tag, content): (String, _) = tagged.variant()?;
        content.newtype_variant::<IgnoredAny>()?;
        self.fill(Kind::Tag, format!("!{}", tag.trim_start_matches('!')))
    }

    fn visit_seq<A: SeqAccess<'s>>(mut self, mut list: A) -> Result<Place, A::Error> {
        let place = self.fill(Kind::Null, "")?;
        let mut items = Vec::new();
        while let Some(item) =
            list.next_element_seed(self.child(place, Link::Index(items.len() as u32)))?
        {
            items.push(item);
        }
        self.builder.tree[place].kind = Kind::List(items);
        Ok(place)
    }

    fn visit_map<A: MapAccess<'s>>(mut self, mut map: A) -> Result<Place, A::Error> {
        let place = self.fill(Kind::Null, "")?;
        let mut entries = Vec::new();
        loop {
            let link = Link::Key(Place(self.builder.tree.0.len() as u32));
            let Some(key) = map.next_key_seed(self.child(place, link))? else {
                break;
            };
            entries.push((key, map.next_value_seed(self.child(place, link))?));
        }
        self.builder.tree[place].kind = Kind::Map(entries);
        Ok(place)
    }
}

/// The second reading, led by the tree that the first one built.
struct Respell<'t, 's> {
    tree: &'t mut Tree<'s>,
    source: &'s str,
    place: Place,
}

impl<'s> Respell<'_, 's> {
    fn child(&mut self, index: usize) -> Option<Respell<'_, 's>> {
        let place = match &self.tree[self.place].kind {
            Kind::List(items) => *items.get(index)?,
            Kind::Map(entries) => entries.get(index)?.1,
            _ => return None,
        };
        Some(Respell {
            tree: self.tree,
            source: self.source,
            place,
        })
    }
}

impl<'s> DeserializeSeed<'s> for Respell<'_, 's> {
    type Value = ();

    fn deserialize<D: Deserializer<'s>>(self, parser: D) -> Result<(), D::Error> {
        match self.tree[self.place].kind {
            Kind::Bool(_) | Kind::Integer(_) | Kind::Float(_) => parser.deserialize_str(self),
            Kind::List(_) | Kind::Map(_) => parser.deserialize_any(self),
            Kind::Null | Kind::Text | Kind::Tag => {
                parser.deserialize_ignored_any(IgnoredAny).map(drop)
            }
        }
    }
}

impl<'s> Visitor<'s> for Respell<'_, 's> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("what the first reading found")
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }

    fn visit_borrowed_str<E>(self, text: &'s str) -> Result<(), E> {
        let item = &mut self.tree[self.place];
        item.offset = offset_in(self.source, text).unwrap_or(item.offset);
        item.text = Cow::Borrowed(text);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'s>>(mut self, mut list: A) -> Result<(), A::Error> {
        for index in 0.. {
            let Some(child) = self.child(index) else {
                break;
            };
            list.next_element_seed(child)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'s>>(mut self, mut map: A) -> Result<(), A::Error> {
        for index in 0.. {
            let Some(child) = self.child(index) else {
                break;
            };
            map.next_entry_seed(std::marker::PhantomData::<IgnoredAny>, child)?;
        }
        Ok(())
    }
}
