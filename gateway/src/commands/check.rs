use std::process::ExitCode;

use gateway_policy::Config;
use gateway_policy::system::{EbpfMode, System};

use super::{Outcome, print};
use crate::files::{Paths, Rejection};
use crate::server::{Certificates, Routes};

#[derive(clap::Args)]
pub struct Arguments {
    /// Fail on a warning too
    #[arg(long)]
    deny_warnings: bool,
}

/// Loads both files as a start would, but takes it that eBPF will load unless it is off.
pub fn load(paths: &Paths, rejection: &mut Rejection) -> Option<(System, Config)> {
    let system = rejection.take(paths.load_system());
    let has_ebpf = system
        .as_ref()
        .is_none_or(|system| system.ebpf.mode != EbpfMode::Off);
    let initial = Routes::File(paths.gateway_config.clone()).load(has_ebpf, rejection);
    Some((system?, initial?.config))
}

pub fn run(paths: &Paths, arguments: &Arguments) -> Outcome {
    let mut rejection = Rejection::default();
    let loaded = load(paths, &mut rejection);
    if let Some((system, _)) = &loaded {
        Certificates::read_both(system, &mut rejection);
    }
    let Some((_, config)) = loaded.filter(|_| !rejection.has_errors()) else {
        return Err(rejection.into());
    };
    if !rejection.0.is_empty() {
        eprintln!("{rejection}");
        if arguments.deny_warnings {
            return Ok(ExitCode::FAILURE);
        }
    }
    let (file, warnings) = (paths.gateway_config.display(), rejection.0.len());
    print(format!(
        "{file} is valid (routes: {}, policies: {}, warnings: {warnings})\n",
        config.routes.len(),
        config.policies.len()
    ))
}
