//! Headers that the configuration names or sets.

use crate::load::reader::At;
use crate::load::record::{object, optional, record};
use crate::load::shape::{Deferred, Shape, Text, list};
use crate::load::tree::{Kind, Place};
use gateway_wire::{Fields, Name, NameId, Names, is_field_value, is_token};
use serde_json::{Value, json};

/// The value of the first field called `name`.
#[inline(always)]
pub(crate) fn first<'a>(fields: &'a Fields, name: &Name) -> Option<&'a [u8]> {
    if name.id != NameId::UNKNOWN {
        return fields.get(name.id);
    }
    first_by_text(fields, name)
}

/// A lone fault outlives configurations, so its names are in none of their tables.
fn first_by_text<'a>(fields: &'a Fields, name: &Name) -> Option<&'a [u8]> {
    fields
        .iter()
        .find(|field| field.name.eq_ignore_ascii_case(name.text.as_bytes()))
        .map(|field| field.value)
}

pub(crate) fn remove_by_text(fields: &mut Fields, names: &[&str]) {
    fields.retain(|field| {
        !names
            .iter()
            .any(|name| field.name.eq_ignore_ascii_case(name.as_bytes()))
    });
}

/// Interns `name` if there is a table to do so in.
pub(crate) fn intern(names: Option<&mut Names>, name: &str) -> Name {
    match names {
        Some(names) => names.intern(name),
        None => Name {
            id: Names::well_known().lookup(name.as_bytes()),
            text: name.to_ascii_lowercase().into(),
        },
    }
}

/// `None` for a blank name, which is skipped, and for one in error.
pub(crate) fn read_name(at: At) -> Option<String> {
    let name = at.text()?;
    match name.trim() {
        "" => None,
        name if is_token(name.as_bytes()) => Some(name.to_owned()),
        _ => at.mismatch("a header name (letters, digits and `-`, with no spaces)"),
    }
}

pub(crate) fn check_value(value: &[u8], at: At) {
    if !is_field_value(value) {
        at.error("a header value must not hold a line break or another control character");
    }
}

record! {
    struct RowSpec {
        /// A row with a blank name is skipped.
        name: Option<Place> = optional(Deferred::TEMPLATE),
        /// Default: empty.
        value: Option<Place> = optional(Deferred::TEMPLATE),
    }
}

/// A header to set. Its value is yet to be read, as a template or as text.
pub(crate) struct Row {
    pub name: String,
    pub value: Option<Place>,
}

/// Headers to set: a map, or a list of `{name, value}`.
pub(crate) struct Rows;

impl Rows {
    fn row(name_at: At, value: Option<Place>) -> Option<Row> {
        let name = read_name(name_at)?;
        if Names::well_known().lookup(name.as_bytes()).is_framing() {
            name_at.error(format!(
                "the header {} frames the message or the connection, so only the gateway sets it",
                name_at.described()
            ));
        }
        Some(Row { name, value })
    }
}

impl Shape for Rows {
    type Value = Vec<Row>;

    fn read(&self, at: At) -> Option<Vec<Row>> {
        match at.kind() {
            Kind::Map(_) => {
                let rows = at.entries().filter_map(|(name, value)| {
                    Self::row(name, (!value.is_null()).then_some(value.place))
                });
                Some(rows.collect())
            }
            Kind::List(_) => {
                let rows = list(object::<RowSpec>()).read(at)?.into_iter();
                Some(
                    rows.filter_map(|row| Self::row(at.to(row.name?), row.value))
                        .collect(),
                )
            }
            _ => at.mismatch("a map of headers, or a list of {name, value}"),
        }
    }

    fn schema(&self) -> Value {
        let map = json!({"type": "object", "additionalProperties": {"anyOf": [Text.schema(), {"type": "null"}]}});
        json!({"anyOf": [map, list(object::<RowSpec>()).schema()]})
    }
}
