//! What a reader of the manual has: the examples, an origin, and a shell with `gateway` in it.

use std::env;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gateway_testkit::{ADMIN_PASSWORD, ADMIN_USER, Finished, Gateway, Origin, Setup, has_program};

use crate::root;

const PROGRAM: &str = env!("CARGO_BIN_EXE_gateway");

pub struct Stage {
    pub setup: Setup,
    pub origin: Origin,
}

impl Stage {
    pub fn new() -> Option<Self> {
        if !has_program("curl") || !has_program("openssl") {
            return None;
        }
        let origin = shop();
        let programs = Path::new(PROGRAM).parent().unwrap().display();
        let setup = Setup::new(PROGRAM)
            .env("PATH", format!("{programs}:{}", env::var("PATH").unwrap()))
            .env("no_proxy", "*")
            .env("PORT", 0)
            .env("ADMIN_PORT", 0)
            .env("ORIGIN_PORT", origin.port)
            .env("ADMIN_USER", ADMIN_USER)
            .env("ADMIN_PASSWORD", ADMIN_PASSWORD);
        symlink(root().join("examples"), setup.path("examples")).unwrap();
        let stage = Self { setup, origin };
        let certificate = stage.shell("examples/tls-grpc/make-certificate.sh");
        certificate.expect(0, &[]);
        Some(stage)
    }

    pub fn shell(&self, script: &str) -> Finished {
        self.setup.clone().program("bash").run(&["-ec", script])
    }

    /// The gateway with both files of an example.
    pub fn with_example(&self, name: &str) -> Setup {
        self.setup.clone().arguments(&[
            &format!("--system-config=examples/{name}/system.yaml"),
            &format!("--gateway-config=examples/{name}/gateway.yaml"),
        ])
    }

    /// Each address that the manual prints, with the one that stands for it here.
    pub fn addresses(&self, gateway: &Gateway) -> Vec<(String, String)> {
        let admin = gateway.admin_address.map(|admin| (9090, admin.port()));
        let port = gateway.address.port();
        [(3000, self.origin.port), (8080, port), (8443, port)]
            .into_iter()
            .chain(admin)
            .map(|(printed, real)| (format!("localhost:{printed}"), format!("localhost:{real}")))
            .collect()
    }
}

/// The origin that the cookbook describes.
fn shop() -> Origin {
    let orders = AtomicUsize::new(0);
    Origin::scripted(move |request, wire| {
        wire.read_body(request)?;
        let (content_type, body) = match (request.method(), request.target()) {
            ("POST", "/orders") => {
                let number = orders.fetch_add(1, SeqCst) + 1;
                ("text/plain", format!("order {number} created\n"))
            }
            (_, "/events") => (
                "text/event-stream",
                "data: 1\n\ndata: 2\n\ndata: 3\n\n".to_owned(),
            ),
            (_, "/download") => ("text/plain", "x".repeat(10_000)),
            _ => ("text/plain", "ok\n".to_owned()),
        };
        let header = format!("content-type: {content_type}");
        wire.reply(200, &[&header], body.as_bytes())
    })
}
