//! Maps with fixed keys. One declaration gives the struct, its strict reader and its schema.

use super::reader::{At, key_name};
use super::shape::Shape;
use super::spelling;
use super::tree::Kind;
use serde_json::{Map, Value, json};
use smallvec::SmallVec;
use std::marker::PhantomData;

pub(crate) type KeyNames = SmallVec<[&'static str; 16]>;

/// Implemented by [`record!`].
pub(crate) trait Record: Sized {
    fn keys(names: &mut KeyNames);
    fn from_given(given: &Given) -> Self;
    fn describe(schema: &mut Properties);

    /// What an empty map reads as.
    fn defaults() -> Self {
        Self::from_given(&Given {
            map: None,
            values: SmallVec::new(),
        })
    }
}

/// Declares a struct whose fields are read from the keys of a map.
///
/// A field is `name: Type = key`, or `name as "key_name": ...`, where `key` is [`required`],
/// [`needed`], [`optional`] or [`or`] of a shape. Its doc comment is its description in the schema.
/// After the struct, `with field: Record;` takes in another record's keys, and `also { .. }` lists
/// keys that are checked but not kept. A key in error takes its default, so that checks go on.
macro_rules! record {
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {
            $($(#[doc = $doc:literal])* $field:ident $(as $key:literal)?: $type:ty = $how:expr,)*
        }
        $(with $inner:ident: $inner_type:ty;)?
        $(also { $($(#[doc = $also_doc:literal])* $also:literal = $also_how:expr,)* })?
    ) => {
        $(#[$meta])*
        $vis struct $name {
            $($(#[doc = $doc])* pub $field: $type,)*
            $(pub $inner: $inner_type,)?
        }

        #[allow(unused_variables, reason = "a record may have no keys")]
        impl $crate::load::record::Record for $name {
            fn keys(names: &mut $crate::load::record::KeyNames) {
                $(names.push([$($key,)? stringify!($field)][0]);)*
                $($(names.push($also);)*)?
                $(<$inner_type>::keys(names);)?
            }

            fn from_given(given: &$crate::load::record::Given) -> Self {
                $($(given.take($also, $also_how);)*)?
                $name {
                    $($field: given.take([$($key,)? stringify!($field)][0], $how),)*
                    $($inner: <$inner_type>::from_given(given),)?
                }
            }

            fn describe(schema: &mut $crate::load::record::Properties) {
                $(schema.add::<_, $type>([$($key,)? stringify!($field)][0], concat!($($doc),*), $how);)*
                $($(schema.add($also, concat!($($also_doc),*), $also_how);)*)?
                $(<$inner_type>::describe(schema);)?
            }
        }
    };
}
pub(crate) use record;

/// How a key becomes a field.
pub(crate) struct Key<S: Shape, T> {
    shape: S,
    required: bool,
    default: T,
    wrap: fn(S::Value) -> T,
}

/// `None` stands for a key that is missing or in error, and has been reported.
pub(crate) fn required<S: Shape>(shape: S) -> Key<S, Option<S::Value>> {
    Key {
        required: true,
        ..optional(shape)
    }
}

/// Required too, for a field that no later check depends on.
pub(crate) fn needed<S: Shape<Value: Default>>(shape: S) -> Key<S, S::Value> {
    Key {
        required: true,
        ..or(shape, Default::default())
    }
}

pub(crate) fn optional<S: Shape>(shape: S) -> Key<S, Option<S::Value>> {
    Key {
        shape,
        required: false,
        default: None,
        wrap: Some,
    }
}

pub(crate) fn or<S: Shape>(shape: S, default: S::Value) -> Key<S, S::Value> {
    Key {
        shape,
        required: false,
        default,
        wrap: |value| value,
    }
}

/// A map that may be left out, for all of its defaults.
pub(crate) fn section<R: Record>() -> Key<Object<R>, R> {
    or(object(), R::defaults())
}

/// The keys that a map has. One without a value was misspelt, and has been reported.
pub(crate) struct Given<'r> {
    map: Option<At<'r>>,
    values: SmallVec<[(&'static str, Option<At<'r>>); 8]>,
}

impl Given<'_> {
    pub fn take<S: Shape, T>(&self, name: &str, key: Key<S, T>) -> T {
        let mut found = self
            .values
            .iter()
            .filter(|(given, _)| *given == name)
            .peekable();
        if let (None, true, Some(map)) = (found.peek(), key.required, self.map) {
            map.error(format!("the key `{name}` is required"));
        }
        found
            .find_map(|(_, at)| *at)
            .and_then(|at| key.shape.read(at))
            .map_or(key.default, key.wrap)
    }
}

pub(crate) struct Properties {
    schemas: Map<String, Value>,
    required: Vec<&'static str>,
    null_is_absent: bool,
}

impl Properties {
    pub fn add<S: Shape, T>(&mut self, name: &'static str, description: &str, key: Key<S, T>) {
        let mut schema = key.shape.schema();
        if key.required {
            self.required.push(name);
        } else if self.null_is_absent {
            schema = json!({"anyOf": [schema, {"type": "null"}]});
        }
        schema["description"] = description.trim().into();
        self.schemas.insert(name.to_owned(), schema);
    }
}

/// The shape of a record.
pub(crate) struct Object<R> {
    null_is_absent: bool,
    record: PhantomData<R>,
}

pub(crate) fn object<R>() -> Object<R> {
    Object {
        null_is_absent: true,
        record: PhantomData,
    }
}

/// In a fault, null is an error: `percentage:` with its value forgotten must not mean "always".
pub(crate) fn fault_object<R>() -> Object<R> {
    Object {
        null_is_absent: false,
        record: PhantomData,
    }
}

impl<R: Record> Object<R> {
    /// Reads `value`, or, where there is none, an empty map whose mistakes are `owner`'s.
    pub fn read_or_empty(&self, value: Option<At>, owner: At) -> Option<R> {
        match value {
            Some(value) => self.read(value),
            None => Some(R::from_given(&Given {
                map: Some(owner),
                values: SmallVec::new(),
            })),
        }
    }
}

impl<R: Record> Shape for Object<R> {
    type Value = R;

    fn read(&self, at: At) -> Option<R> {
        let Kind::Map(_) = at.kind() else {
            return at.mismatch("a map of keys and values");
        };
        let mut names = KeyNames::new();
        R::keys(&mut names);
        let mut given = Given {
            map: Some(at),
            values: SmallVec::new(),
        };
        for (key, value) in at.entries() {
            let word = key.expanded();
            match names.iter().find(|name| **name == word) {
                Some(name)
                    if given
                        .values
                        .iter()
                        .any(|(seen, at)| seen == name && at.is_some()) =>
                {
                    key.error("this key is repeated")
                }
                Some(_) if value.is_null() && self.null_is_absent => {}
                Some(name) => given.values.push((name, Some(value))),
                None => {
                    let help = spelling::advice(&word, names.iter().copied());
                    key.error_with(format!("unknown key `{}`", key_name(key.written())), help);
                    given.values.extend(
                        spelling::nearest(&word, names.iter().copied()).map(|meant| (meant, None)),
                    );
                }
            }
        }
        Some(R::from_given(&given))
    }

    fn schema(&self) -> Value {
        let mut properties = Properties {
            schemas: Map::new(),
            required: Vec::new(),
            null_is_absent: self.null_is_absent,
        };
        R::describe(&mut properties);
        json!({"type": "object", "properties": properties.schemas, "required": properties.required, "additionalProperties": false})
    }
}
