use std::cmp::Ordering;

/// A finite number. Integers are kept apart, since a float cannot tell large ids from each other.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    pub fn parse(text: &[u8]) -> Option<Number> {
        let text = str::from_utf8(text).ok()?;
        let whole = match text.split_once('.') {
            Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
            _ => text,
        };
        whole
            .parse()
            .ok()
            .map(Number::Integer)
            .or_else(|| Number::float(text.parse().ok()?))
    }

    pub fn float(value: f64) -> Option<Number> {
        // Adding zero turns -0.0 into 0.0, which `total_cmp` would tell apart.
        value.is_finite().then_some(Number::Float(value + 0.0))
    }

    pub fn compare(self, other: Number) -> Ordering {
        match (self, other) {
            (Number::Integer(a), Number::Integer(b)) => a.cmp(&b),
            (Number::Float(a), Number::Float(b)) => a.total_cmp(&b),
            (Number::Integer(a), Number::Float(b)) => {
                (a as f64).total_cmp(&b).then(a.cmp(&(b as i128)))
            }
            (Number::Float(_), Number::Integer(_)) => other.compare(self).reverse(),
        }
    }
}
