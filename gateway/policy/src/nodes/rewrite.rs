//! The `proxy-rewrite` node.

use crate::Transaction;
use crate::headers::{self, Row, Rows};
use crate::load::reader::At;
use crate::load::record::{optional, or, record};
use crate::load::shape::{Deferred, Word, list};
use crate::load::tree::Place;
use crate::routes::wire_path;
use crate::vars::Scope;
use gateway_wire::{Name, NameId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Request,
    Response,
}

record! {
    pub(super) struct RewriteSpec {
        /// Which message to edit. Default: request. `response` ignores the path keys.
        phase: Phase = or(Word(&[("request", Phase::Request), ("response", Phase::Response)]), Phase::Request),
        /// Removed from the start of the path, as plain text.
        strip_path_prefix: Option<Place> = optional(Deferred::TEMPLATE),
        /// Then put before the path.
        add_path_prefix: Option<Place> = optional(Deferred::TEMPLATE),
        /// Then appended: a map, or a list of {name, value}. Values are literal.
        add_headers: Vec<Row> = or(Rows, Vec::new()),
        /// Then removed.
        remove_headers: Vec<Place> = or(list(Deferred::TEMPLATE), Vec::new()),
    }
}

#[derive(Debug)]
pub(crate) struct Rewrite {
    phase: Phase,
    strip_prefix: Option<Vec<u8>>,
    add_prefix: Option<Vec<u8>>,
    add: Vec<(Name, Box<[u8]>)>,
    remove: Vec<NameId>,
}

impl Rewrite {
    pub(super) fn compile(spec: RewriteSpec, at: At, scope: &mut Scope) -> Rewrite {
        let prefix = |place: Option<Place>| {
            let at = at.to(place?);
            let text = at.text()?;
            let text = Some(text.trim())
                .filter(|text| !text.is_empty() && spec.phase == Phase::Request)?;
            wire_path(
                &if text.starts_with('/') {
                    text.to_owned()
                } else {
                    format!("/{text}")
                },
                at,
            )
        };
        // The path that follows brings its own slash.
        let add_prefix = prefix(spec.add_path_prefix).map(|mut prefix| {
            while prefix.pop_if(|byte| *byte == b'/').is_some() {}
            prefix
        });
        let mut intern = |name: &str| headers::intern(scope.names.as_mut(), name);
        let add = spec.add_headers.iter().map(|row| {
            let value = row
                .value
                .and_then(|place| at.to(place).text())
                .unwrap_or_default();
            headers::check_value(value.as_bytes(), at.to(row.value.unwrap_or(at.place)));
            (intern(&row.name), value.trim().as_bytes().into())
        });
        let add = add.collect();
        let remove = spec
            .remove_headers
            .iter()
            .filter_map(|place| headers::read_name(at.to(*place)))
            .map(|name| intern(&name).id);
        Rewrite {
            phase: spec.phase,
            strip_prefix: prefix(spec.strip_path_prefix),
            add_prefix,
            add,
            remove: remove.collect(),
        }
    }

    pub fn apply(&self, transaction: &mut Transaction) {
        if let Some(prefix) = &self.strip_prefix {
            transaction.request.strip_path_prefix(prefix);
        }
        if let Some(prefix) = &self.add_prefix {
            transaction.request.add_path_prefix(prefix);
        }
        let fields = match self.phase {
            Phase::Request => &mut transaction.request.fields,
            Phase::Response => &mut transaction.response.fields,
        };
        self.add
            .iter()
            .for_each(|(name, value)| fields.push(name, value));
        self.remove.iter().for_each(|id| fields.remove(*id));
    }
}
