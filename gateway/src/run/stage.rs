//! Everything that must stand before the program starts.

use std::io;
use std::net::{Ipv4Addr, ToSocketAddrs};
use std::process::{Child, Command};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, bail};
use gateway_capture::{
    Authority, Doors, HostPattern, Keeper, Launcher, Notifications, Roots, Supervisor, TrustFiles,
    Variables, proxy_variables,
};
use gateway_proxy::Unopened;
use hyper_util::client::proxy::matcher::Matcher;

use super::Run;
use super::config::{self, ADMIN_USER, AimedFault};
use super::flags::Mode;
use super::interceptor::{CHOSEN_TCP, Interceptor, LazyVerifier};
use crate::files::Rejection;
use crate::records::random_salt;
use crate::server::{Listen, Routes, Server, Taps};
use crate::tls::OriginVerifier;

/// The program's side and the origin's.
const DESCRIPTORS_PER_CONNECTION: usize = 2;

pub struct Stage {
    pub server: Server,
    pub interceptor: Arc<Interceptor>,
    pub keeper: Keeper,
    pub notes: Vec<String>,
    launcher: Option<Launcher>,
    variables: Variables,
}

impl Stage {
    pub async fn set(run: &Run) -> anyhow::Result<Self> {
        let (authority, roots) = (Authority::new()?, Roots::of_environment());
        // With no roots at all, nothing can be verified, and the program's own must stay in force.
        let opens_tls = run.flags.cacert.is_some() || !roots.is_empty();
        let verifier = verifier(run, &roots)?;
        let tcp = with_addresses(&run.tcp)?;
        let files = TrustFiles::write(&authority, &roots, opens_tls)
            .with_context(|| format!("cannot write into {}", std::env::temp_dir().display()))?;
        let (mut variables, mut notes) = (files.variables, Vec::new());
        let (keeper, filter) = take_hold(run.flags.capture, &files.paths, &mut notes)?;
        match Self::serve(run, authority, verifier, tcp, filter, &mut variables).await {
            Ok((server, interceptor, launcher)) => Ok(Self {
                server,
                interceptor,
                keeper,
                notes,
                launcher,
                variables,
            }),
            Err(error) => {
                keeper.dismiss();
                Err(error)
            }
        }
    }

    /// On an error it drops `filter`, without which the keeper would not end.
    async fn serve(
        run: &Run,
        authority: Authority,
        verifier: LazyVerifier,
        tcp: Vec<HostPattern>,
        filter: Option<(Launcher, Notifications)>,
        variables: &mut Variables,
    ) -> anyhow::Result<(Server, Arc<Interceptor>, Option<Launcher>)> {
        let (for_turns, for_requests): (Vec<&AimedFault>, Vec<_>) =
            run.faults.iter().partition(|fault| fault.is_for_turns());
        let mut entries: Vec<_> = (1..)
            .map(|number| format!("tcp-{number}"))
            .zip(for_turns)
            .collect();
        let passed = run
            .passed_hosts
            .iter()
            .map(|host| (host.clone(), Unopened::Refused));
        let interceptor = Arc::new(Interceptor {
            diversions: filter.is_some().then(Arc::default),
            proxies: Matcher::from_env(),
            has_passed_over_proxy: false.into(),
            choice: run.flags.choice(),
            admin: Default::default(),
            tcp,
            aimed_entries: (entries.iter())
                .filter_map(|(entry, fault)| Some((fault.call.clone()?, entry.clone())))
                .collect(),
            authority,
            verifier,
            unopened: passed.collect::<std::collections::BTreeMap<_, _>>().into(),
            trusted: Default::default(),
            has_met_tcp: false.into(),
        });
        entries.extend(
            run.tcp_fault
                .iter()
                .map(|fault| (CHOSEN_TCP.to_owned(), fault)),
        );

        let password = format!("{:032x}", u128::from_ne_bytes(random_salt()));
        let doors = match filter {
            Some(_) => Doors::loopback_addresses(),
            None => vec![Ipv4Addr::LOCALHOST.into()],
        };
        let needs_ebpf = run
            .faults
            .iter()
            .chain(&run.tcp_fault)
            .any(AimedFault::needs_ebpf);
        let taps = Taps {
            records: Some(run.records.clone()),
            capture: Some(interceptor.clone()),
        };
        let server = Server::start_listening(
            config::system(&doors, &password, needs_ebpf)?,
            Routes::Given(config::document(&for_requests, &entries)),
            Rejection::default(),
            Listen::OnlyHttp,
            taps,
        )
        .await?;
        let admin = server
            .admin_address()
            .context("the admin port is not open")?;
        interceptor.admin.get_or_init(|| admin);
        variables.push((
            "GATEWAY_ADMIN_URL",
            format!("http://{ADMIN_USER}:{password}@{admin}").into(),
        ));

        let (launcher, notifications) = filter.unzip();
        match notifications.zip(interceptor.diversions.clone()) {
            Some((notifications, diversions)) => {
                let wanted = interceptor.clone();
                let supervisor = Supervisor {
                    notifications,
                    doors: Doors::new(server.listener_addresses())?,
                    diversions,
                    wants: Box::new(move |address| wanted.may_want(address)),
                    // Clients may have three quarters of the descriptors, and the rest is spare.
                    most_connections: server.control.shared.max_clients
                        / DESCRIPTORS_PER_CONNECTION,
                };
                supervisor.start()?;
            }
            None => proxy_variables(server.address, variables),
        }
        Ok((server, interceptor, launcher))
    }

    pub fn spawn(&mut self, mut command: Command) -> io::Result<Child> {
        command.envs(self.variables.drain(..));
        match self.launcher.take() {
            Some(launcher) => launcher.spawn(command),
            None => command.spawn(),
        }
    }
}

/// Starts the keeper, and the filter if that is wanted and works.
fn take_hold(
    mode: Mode,
    files: &[std::path::PathBuf],
    notes: &mut Vec<String>,
) -> anyhow::Result<(Keeper, Option<(Launcher, Notifications)>)> {
    let filter = (mode != Mode::Proxy).then(Launcher::new);
    let notifications = filter.as_ref().and_then(|filter| filter.as_ref().ok());
    let keeper = Keeper::start(notifications.map(|(_, notifications)| notifications), files)
        .context("cannot start a process")?;
    let checked = filter.map(|filter| {
        let filter = filter?;
        keeper.check_access()?;
        Supervisor::own_network().map_err(|_| io::Error::other("it needs Linux 5.14 or later"))?;
        io::Result::Ok(filter)
    });
    match checked.transpose() {
        Ok(filter) => Ok((keeper, filter)),
        Err(cause) if mode == Mode::Connect => {
            keeper.dismiss();
            bail!(
                "--capture connect does not work here: {cause}; use --capture proxy, or in Docker add --cap-add SYS_PTRACE"
            )
        }
        Err(cause) => {
            notes.push(format!(
                "used --capture proxy, which sees only clients that read the proxy variables, since connect does not work here: {cause}"
            ));
            Ok((keeper, None))
        }
    }
}

fn verifier(run: &Run, roots: &Roots) -> anyhow::Result<LazyVerifier> {
    Ok(LazyLock::new(match &run.flags.cacert {
        Some(path) => {
            let verifier = OriginVerifier::of_file(path)
                .with_context(|| format!("cannot use {} (--cacert)", path.display()))?;
            Box::new(move || verifier)
        }
        None => {
            let named = roots.named();
            Box::new(move || OriginVerifier::beside_the_systems(named))
        }
    }))
}

/// Plain TCP carries no name, so each name stands for its addresses too.
fn with_addresses(patterns: &[HostPattern]) -> anyhow::Result<Vec<HostPattern>> {
    let mut all = patterns.to_vec();
    for pattern in patterns {
        if let Some(name) = pattern.name() {
            let addresses = (name, 0)
                .to_socket_addrs()
                .with_context(|| format!("cannot resolve {name} (--tcp)"))?;
            all.extend(addresses.map(|address| pattern.at(address.ip())));
        }
    }
    Ok(all)
}
