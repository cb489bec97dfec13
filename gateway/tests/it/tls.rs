//! Certificates, on the listener, on the admin port and towards origins.

use std::io;

use gateway_testkit::*;

use crate::{abort, setup};

on_both_drivers!(
    the_server_name_chooses_the_certificate,
    the_version_and_the_protocol_are_negotiated,
    a_client_certificate_is_verified_and_shown_to_conditions,
    new_certificates_apply_to_new_connections_and_a_broken_pair_does_not,
    a_stalled_or_plain_handshake_costs_only_its_own_connection,
    an_origin_is_verified_unless_that_is_switched_off,
    an_origin_can_demand_a_client_certificate,
);

fn handshake(gateway: &Gateway, authority: &Authority, name: &str) -> TlsWire {
    TlsWire::handshake(gateway.address, name, authority.client(None)).unwrap()
}

/// In TLS 1.3 a refusal may come only after the client's side of the handshake.
fn get(connection: io::Result<TlsWire>) -> io::Result<Message> {
    connection?.try_ask(request("GET /", &[], ""))
}

fn the_server_name_chooses_the_certificate(setup: Setup) {
    let authority = Authority::default();
    let names = [
        "localhost",
        "127.0.0.1",
        "api.shop.test",
        "*.shop.test",
        "shop.test",
        "a.b.shop.test",
    ];
    let setup = authority.secure(setup).system(
        "tls: {sni_certs: [
            {server_name: '*.shop.test', cert_path: wild.pem, key_path: wild.key},
            {server_name: API.shop.test, cert_path: exact.pem, key_path: exact.key}
        ]}",
    );
    // Each is valid for every name, so only the gateway's choice tells them apart.
    let [front, wild, exact] = ["front", "wild", "exact"].map(|file| {
        let identity = authority.issue(&names);
        identity.write(&setup, file);
        identity.fingerprint()
    });
    let gateway = setup.start(Routes::main([]));
    for (name, expected) in [
        ("api.shop.test", &exact),
        ("www.shop.test", &wild),
        ("shop.test", &front),
        ("a.b.shop.test", &front),
        ("127.0.0.1", &front),
    ] {
        assert_eq!(
            &handshake(&gateway, &authority, name).server_fingerprint(),
            expected,
            "{name}"
        );
    }
}

fn the_version_and_the_protocol_are_negotiated(setup: Setup) {
    let authority = Authority::default();
    let lenient = authority.secure(setup);
    let strict = lenient
        .clone()
        .system("tls: {min_version: 1.3}, http2: {enabled: false}");
    for (setup, takes_tls12, protocol) in [(lenient, true, "h2"), (strict, false, "http/1.1")] {
        let gateway = setup.start(Routes::main([]));
        let old = get(TlsWire::handshake(
            gateway.address,
            "localhost",
            authority.tls12_client(),
        ));
        assert_eq!(old.is_ok(), takes_tls12, "{old:?}");
        let mut config = authority.client(None);
        config.alpn_protocols = vec!["http/1.1".into(), "h2".into()];
        let client = TlsWire::handshake(gateway.address, "localhost", config).unwrap();
        assert_eq!(
            client.stream().conn.alpn_protocol(),
            Some(protocol.as_bytes())
        );
    }
}

fn a_client_certificate_is_verified_and_shown_to_conditions(setup: Setup) {
    let authority = Authority::default();
    let (known, forged) = (
        authority.issue(&["billing"]),
        Authority::default().issue(&["billing"]),
    );
    let shown =
        "abort: {body: '${msg___client_cert_subject_cn ?? nobody}/$msg___client_cert_fingerprint'}";
    for required in [true, false] {
        let keys = format!("tls: {{client_ca_path: ca.pem, client_cert_required: {required}}}");
        let gateway = authority
            .secure(setup.clone())
            .system(&keys)
            .start(Routes::main([abort(200).with(shown)]));
        let seen_as = |identity| {
            let answer = get(TlsWire::handshake(
                gateway.address,
                "localhost",
                authority.client(identity),
            ));
            answer.ok().map(|answer| answer.text().to_owned())
        };
        assert_eq!(
            seen_as(Some(&known)),
            Some(format!("billing/{}", known.fingerprint()))
        );
        assert_eq!(seen_as(Some(&forged)), None);
        assert_eq!(seen_as(None), (!required).then(|| "nobody/".into()));
    }
}

fn new_certificates_apply_to_new_connections_and_a_broken_pair_does_not(setup: Setup) {
    let authority = Authority::default();
    let gateway = authority.secure(setup).start(Routes::main([]));
    let served =
        || [(); 8].map(|()| handshake(&gateway, &authority, "localhost").server_fingerprint());
    let (mut open, original) = (handshake(&gateway, &authority, "localhost"), served());

    authority
        .issue_for_loopback()
        .write(&gateway.setup, "other");
    std::fs::rename(
        gateway.setup.path("other.key"),
        gateway.setup.path("front.key"),
    )
    .unwrap();
    gateway.log.wait_for("front.key");
    assert_eq!(served(), original);

    let renewed = authority.issue_for_loopback();
    renewed.write(&gateway.setup, "front");
    eventually_eq([(); 8].map(|()| renewed.fingerprint()), served);
    assert_eq!(open.get("/").status(), 200);
}

#[test]
fn a_bad_certificate_file_is_named_at_load() {
    let authority = Authority::default();
    let setup = authority.secure(setup());
    authority.issue_for_loopback().write(&setup, "other");
    setup.write("prose.pem", "not a certificate");
    for (keys, file) in [
        ("tls: {cert_path: absent.pem}", "absent.pem"),
        ("tls: {cert_path: prose.pem}", "prose.pem"),
        ("tls: {key_path: config}", "config"),
        ("tls: {key_path: other.key}", "other.key"),
        ("tls: {client_ca_path: prose.pem}", "prose.pem"),
        (
            "tls: {sni_certs: [{server_name: a.test, cert_path: other.pem, key_path: front.key}]}",
            "other.pem",
        ),
        (
            "admin: {tls: {cert_path: front.pem, key_path: absent.key}}",
            "absent.key",
        ),
    ] {
        for command in [&[][..], &["check"]] {
            setup
                .clone()
                .system(keys)
                .write_config(Routes::main([]))
                .run(command)
                .expect(1, &["system.yaml:", file]);
        }
    }
    let routes = Routes::main([upstream(&[443]).with("tls: true, ca_cert_path: absent.pem")]);
    setup
        .write_config(routes)
        .run(&["check"])
        .expect(1, &["gateway.yaml:", "absent.pem"]);
}

fn a_stalled_or_plain_handshake_costs_only_its_own_connection(setup: Setup) {
    let authority = Authority::default();
    let setup = authority
        .secure(setup)
        .system("timeouts: {connection_seconds: 1, read_seconds: 300}");
    let gateway = setup.one_worker().start(Routes::main([]));
    let ((), took) = timed(|| {
        let mut stalled = gateway.connect();
        // The start of a record that promises 512 bytes.
        stalled.send(b"\x16\x03\x01\x02\x00\x01");
        gateway.begin_get("/").until_closed();
        assert_eq!(
            handshake(&gateway, &authority, "localhost")
                .get("/")
                .status(),
            200
        );
        stalled.until_closed();
    });
    assert!(took >= ms(1000), "{took:?}");
}

#[test]
fn the_admin_port_can_have_tls() {
    let (authority, setup) = (Authority::default(), setup());
    authority.issue_for_loopback().write(&setup, "admin");
    let gateway = setup
        .system("admin: {tls: {cert_path: admin.pem, key_path: admin.key}}")
        .start(Routes::main([]));
    // A handshake that never comes holds up no other.
    let mut plain = gateway.connect_admin();
    let mut client = TlsWire::handshake(
        gateway.admin_address.unwrap(),
        "localhost",
        authority.client(None),
    )
    .unwrap();
    let login = Gateway::authorization(ADMIN_USER, ADMIN_PASSWORD);
    assert_eq!(
        client.ask(request("GET /api/status", &[&login], "")).json()["routes"],
        1
    );
    assert!(plain.try_ask(request("GET /healthz", &[], "")).is_err());
}

fn secure_origin(authority: &Authority, identity: &Identity, demands_certificate: bool) -> Service {
    let tls = Some(authority.server(identity, demands_certificate));
    let options = ServiceOptions {
        protocol: Protocol::Http1Tls,
        tls,
        max_streams: None,
    };
    Service::start(options, |_, responder| responder.reply(200, "real"))
}

#[track_caller]
fn assert_reachable(gateway: &Gateway, routes: &[(&str, bool)]) {
    for &(route, is_reachable) in routes {
        let expected = if is_reachable {
            (200, "real")
        } else {
            (502, "UPSTREAM_CONNECTION_ERROR")
        };
        assert_eq!(
            gateway.get(&format!("/{route}")).outcome(),
            expected,
            "{route}"
        );
    }
}

fn an_origin_is_verified_unless_that_is_switched_off(setup: Setup) {
    let (system, private) = (Authority::default(), Authority::default());
    setup
        .write("system.pem", system.pem())
        .write("ca.pem", private.pem());
    let public = secure_origin(&system, &system.issue_for_loopback(), false);
    let internal = secure_origin(&private, &private.issue_for_loopback(), false);
    let misnamed = secure_origin(&private, &private.issue(&["other.test"]), false);
    let by_default = |origin: &Service| upstream(&[origin.port]).with("tls: true");
    let routes = Routes::default()
        .route("public", [by_default(&public)])
        .route("pinned", [internal.node()])
        .route(
            "unchecked",
            [by_default(&internal).with("ssl_verify: false")],
        )
        .route("unknown", [by_default(&internal)])
        .route("misnamed", [misnamed.node()]);
    let gateway = setup
        .one_worker()
        .env("SSL_CERT_FILE", "system.pem")
        .start(routes);
    // By the fourth, there are pooled connections to that origin which it must not borrow.
    assert_reachable(
        &gateway,
        &[
            ("public", true),
            ("pinned", true),
            ("unchecked", true),
            ("unknown", false),
            ("misnamed", false),
        ],
    );
}

fn an_origin_can_demand_a_client_certificate(setup: Setup) {
    let authority = Authority::default();
    authority
        .issue(&["gateway"])
        .write(setup.write("ca.pem", authority.pem()), "own");
    let origin = secure_origin(&authority, &authority.issue_for_loopback(), true);
    let routes = Routes::default()
        .route(
            "known",
            [origin
                .node()
                .with("client_cert_path: own.pem, client_key_path: own.key")],
        )
        .route("anonymous", [origin.node()]);
    assert_reachable(
        &setup.one_worker().start(routes),
        &[("known", true), ("anonymous", false)],
    );
}
