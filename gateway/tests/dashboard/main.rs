//! The dashboard, over HTTP and in a browser, and the monitoring files.

mod browser;
mod calculations;
mod monitoring;
mod page;
mod serving;

fn setup() -> gateway_testkit::Setup {
    gateway_testkit::Setup::new(env!("CARGO_BIN_EXE_gateway"))
}
