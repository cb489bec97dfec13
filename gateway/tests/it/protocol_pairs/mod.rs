//! Every case over every pair of front and back protocol, in the clear and under TLS.

mod cases;
mod origin;

use std::thread;

use gateway_testkit::*;

use cases::{CASES, Case, PACKET_LOSS};

on_both_drivers!(
    every_case_works_over_every_pair,
    packet_loss_works_over_every_pair
);

fn every_case_works_over_every_pair(setup: Setup) {
    run(&setup, CASES);
}

fn packet_loss_works_over_every_pair(setup: Setup) {
    if can_load_ebpf() {
        run(&setup.system("ebpf: {mode: required}"), &[PACKET_LOSS]);
    }
}

/// What one case sees of one pair. No other case uses its route.
struct Pair<'a> {
    front: Protocol,
    back: Protocol,
    gateway: &'a Gateway,
    origin: &'a Service,
    authority: &'a Authority,
    route: String,
}

impl Pair<'_> {
    fn connect(&self) -> Client {
        Client::connect(self.gateway.address, self.front, self.authority)
    }

    /// The target that asks the origin for this resource.
    fn target(&self, resource: &str) -> String {
        format!("/{}/{resource}", self.route)
    }

    fn forwarded(&self) -> Vec<Message> {
        let mut requests = self.origin.requests();
        requests.retain(|request| request.target().starts_with(&self.target("")));
        requests
    }

    #[track_caller]
    fn await_metric(&self, selector: &str, expected: u64) {
        self.gateway
            .await_metric(&format!("{selector} route={}", self.route), expected);
    }

    #[track_caller]
    fn assert_injected_once(&self, fault: &str) {
        self.await_metric(&format!("faults_injected_total fault={fault}"), 1);
    }
}

fn run(setup: &Setup, cases: &[Case]) {
    let authority = Authority::default();
    let secure = authority.secure(setup.clone());
    let route = |case: &Case, back: Protocol| format!("{}-{back:?}", case.name);
    for front in Protocol::ALL {
        let origins = Protocol::ALL.map(|back| (back, origin::start(back, &authority)));
        let mut routes = Routes::default();
        for (back, origin) in &origins {
            for case in cases {
                routes = routes.route(&route(case, *back), case.chain(origin.node()));
            }
        }
        let gateway = if front.is_tls() { &secure } else { setup }.start(routes);
        for case in cases {
            // Most cases wait, so the backs run side by side. A thread's name says which one failed.
            thread::scope(|scope| {
                for (back, origin) in &origins {
                    let (back, gateway, authority) = (*back, &gateway, &authority);
                    let pair = Pair {
                        front,
                        back,
                        gateway,
                        origin,
                        authority,
                        route: route(case, back),
                    };
                    let thread = thread::Builder::new()
                        .name(format!("{}, {front:?} to {back:?}", case.name));
                    thread
                        .spawn_scoped(scope, move || (case.check)(&pair))
                        .unwrap();
                }
            });
        }
    }
}
