//! Where routes and policies come from, and the first load of them.

use std::path::PathBuf;

use gateway_policy::system::Etcd;
use gateway_policy::{Document, load_document};

use crate::control::{Initial, Origins, Stamp};
use crate::files::{self, Rejection};
use crate::fleet::Fleet;

pub enum Routes {
    File(PathBuf),
    Given(Document),
    /// The file, if there is one, only seeds an empty prefix.
    Etcd(Box<Etcd>, Option<PathBuf>),
}

impl Routes {
    pub fn new(etcd: Option<&Etcd>, file: PathBuf) -> Self {
        match etcd {
            None => Self::File(file),
            Some(etcd) => {
                let seed = Some(file).filter(|file| !matches!(file.try_exists(), Ok(false)));
                Self::Etcd(Box::new(etcd.clone()), seed)
            }
        }
    }

    /// Compiles them, and reads the files that they name. It does not touch the network, so a node
    /// of a fleet begins with no routes.
    pub fn load(self, has_ebpf: bool, rejection: &mut Rejection) -> Option<Initial> {
        let options = files::options(has_ebpf, None);
        let (loaded, file, fleet) = match self {
            Self::File(path) => {
                let stamp = Stamp::of(std::slice::from_ref(&path));
                (
                    files::load_routes(&path, &options),
                    Some((path, stamp)),
                    None,
                )
            }
            Self::Given(document) => (load_document(&document, &options), None, None),
            Self::Etcd(etcd, seed) => {
                let seed = seed.and_then(|path| Self::File(path).load(has_ebpf, rejection));
                let fleet = rejection
                    .take_result(Fleet::new(&etcd, seed.as_ref().map(|seed| &seed.config)))?;
                (
                    load_document(&Document::default(), &options),
                    None,
                    Some(fleet),
                )
            }
        };
        let (config, mut origins) = (rejection.take(loaded)?, Origins::default());
        let endpoints = rejection.take_result(origins.bind(&config))?;
        Some(Initial {
            config,
            origins,
            endpoints,
            file,
            fleet,
        })
    }
}
