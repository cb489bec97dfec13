//! How a route's name, of any length, is written into maps whose entries have a fixed size.

use gateway_ebpf::{NAME_BYTES, NamePart, RouteId};

pub(crate) fn route_id(name: &str) -> RouteId {
    xxhash_rust::xxh3::xxh3_128(name.as_bytes())
}

/// The name as `route_counters` shows it. One that does not fit keeps its start and gains its
/// id, so that names which start alike still look different.
pub(crate) fn label(id: RouteId, name: &str) -> NamePart {
    if part_count(name.len()) == 0 {
        return padded(name.as_bytes());
    }
    let suffix = format!("~{id:032x}");
    let start = &name[..name.floor_char_boundary(NAME_BYTES - 1 - suffix.len())];
    padded([start, &suffix].concat().as_bytes())
}

/// How many entries of `route_names` a name has: none if its label is the name itself.
pub(crate) fn part_count(name_len: usize) -> usize {
    if name_len < NAME_BYTES {
        0
    } else {
        name_len.div_ceil(NAME_BYTES)
    }
}

pub(crate) fn parts(name: &str) -> impl Iterator<Item = NamePart> {
    name.as_bytes()
        .chunks(NAME_BYTES)
        .take(part_count(name.len()))
        .map(padded)
}

pub(crate) fn join(parts: &[NamePart], name_len: usize) -> String {
    let bytes = parts.as_flattened().iter().take(name_len);
    let bytes: Vec<u8> = bytes.map(|byte| byte.cast_unsigned()).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn padded(bytes: &[u8]) -> NamePart {
    std::array::from_fn(|at| bytes.get(at).map_or(0, |byte| byte.cast_signed()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_the_published_xxh3_128() {
        assert_eq!(route_id(""), 0x99aa06d3014798d86001c324468d497f);
    }

    #[test]
    fn a_long_label_is_cut_between_characters_and_ends_in_the_id() {
        let shown = join(&[label(0xabc, &"€".repeat(43))], NAME_BYTES);
        assert_eq!(shown, format!("{}~{:0>32}\0\0", "€".repeat(31), "abc"));
    }

    #[test]
    fn the_longest_name_that_fits_is_its_own_label() {
        let name = "n".repeat(127);
        assert_eq!(join(&[label(1, &name)], NAME_BYTES), format!("{name}\0"));
        assert_eq!(
            (parts(&name).count(), parts(&"n".repeat(128)).count()),
            (0, 1)
        );
    }
}
