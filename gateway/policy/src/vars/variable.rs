//! Each variable, and how to read it without allocating.

use super::json::{FieldPath, Json};
use super::{RequestBodies, Traffic, Unread, View};
use crate::load::spelling;
use crate::transaction::put;
use crate::{Answer, Transaction, headers};
use gateway_wire::{Name, NameId, Names, Version, is_token, split_host_port, without_final_dot};
use percent_encoding::percent_decode;
use std::time::{Duration, UNIX_EPOCH};

#[derive(Clone, Debug)]
pub(crate) enum Variable {
    Uri,
    /// `uri` in a rule, which matches any spelling of a path.
    ComparableUri,
    RequestUri,
    Query,
    Method,
    Scheme,
    Protocol,
    ServerProtocol,
    Host,
    RemoteAddr,
    RemotePort,
    PeerAddr,
    UpstreamAddr,
    UpstreamAttempt,
    /// Stands for the header `x-request-id`, until `named` has interned that.
    RequestId,
    ServerPort,
    Payload,
    Turn,
    RouteName,
    Call,
    Time,
    Status,
    ResponseBody,
    CertSubject,
    CertFingerprint,
    Arg(Box<[u8]>),
    PostArg(Box<[u8]>),
    /// `post_arg.A.B`.
    RequestField(FieldPath),
    /// `resp_arg.A.B`.
    ResponseField(FieldPath),
    RetryAfter,
    /// For presets: the Unix time after so many seconds, or else after `retry_after`.
    EndOfWait(Option<u32>),
    Cookie(Box<[u8]>),
    Header(Name),
    /// Known, but set by nothing here.
    Unset,
}

static FIXED: [(&str, Variable); 29] = [
    ("uri", Variable::Uri),
    ("request_uri", Variable::RequestUri),
    ("query_string", Variable::Query),
    ("args", Variable::Query),
    ("method", Variable::Method),
    ("request_method", Variable::Method),
    ("scheme", Variable::Scheme),
    ("protocol", Variable::Protocol),
    ("server_protocol", Variable::ServerProtocol),
    ("host", Variable::Host),
    ("remote_addr", Variable::RemoteAddr),
    ("remote_port", Variable::RemotePort),
    ("peer_addr", Variable::PeerAddr),
    ("request_id", Variable::RequestId),
    ("upstream_addr", Variable::UpstreamAddr),
    ("upstream_attempt", Variable::UpstreamAttempt),
    ("server_port", Variable::ServerPort),
    ("payload", Variable::Payload),
    ("turn", Variable::Turn),
    ("route_name", Variable::RouteName),
    ("call", Variable::Call),
    ("time_iso8601", Variable::Time),
    ("retry_after", Variable::RetryAfter),
    ("status", Variable::Status),
    ("resp_body", Variable::ResponseBody),
    ("msg___client_cert_subject_cn", Variable::CertSubject),
    ("msg___client_cert_fingerprint", Variable::CertFingerprint),
    ("consumer_name", Variable::Unset),
    ("consumer_group_id", Variable::Unset),
];

impl Variable {
    pub fn named(name: &str, names: Option<&mut Names>) -> Option<Variable> {
        match FIXED.iter().find(|(known, _)| *known == name) {
            Some((_, Variable::RequestId)) => return Self::named("http_x_request_id", names),
            Some((_, variable)) => return Some(variable.clone()),
            None => {}
        }
        let after = |prefix| name.strip_prefix(prefix).filter(|rest| !rest.is_empty());
        let bytes_after = |prefix| after(prefix).map(|rest| rest.as_bytes().into());
        if let Some(header) = after("http_").filter(|header| is_token(header.as_bytes())) {
            return Some(Variable::Header(headers::intern(
                names,
                &header.replace('_', "-"),
            )));
        }
        (bytes_after("arg_").map(Variable::Arg))
            .or_else(|| bytes_after("post_arg_").map(Variable::PostArg))
            .or_else(|| FieldPath::parse(after("post_arg.")?).map(Variable::RequestField))
            .or_else(|| FieldPath::parse(after("resp_arg.")?).map(Variable::ResponseField))
            .or_else(|| bytes_after("cookie_").map(Variable::Cookie))
            .or_else(|| after("msg_").map(|_| Variable::Unset))
    }

    /// The help line for a `name` that is no variable.
    pub fn advice(name: &str) -> String {
        let name = name.trim_start_matches('$');
        if let Some(prefix) = ["post_arg", "resp_arg"]
            .iter()
            .find(|prefix| name.starts_with(**prefix))
        {
            return format!(
                "one field of a JSON body is `{prefix}.items.0.sku`, and in a template `${{{prefix}.items.0.sku}}`"
            );
        }
        let suffixes = name
            .match_indices(['_', '-', '.'])
            .take(2)
            .map(|(at, _)| &name[at + 1..])
            .filter(|rest| is_token(rest.as_bytes()));
        let prefixed: Vec<String> = suffixes
            .flat_map(|rest| {
                ["arg_", "post_arg_", "http_", "cookie_"].map(|prefix| format!("{prefix}{rest}"))
            })
            .collect();
        // A prefix is short, so the rest of the name must not buy it more slips.
        let close = prefixed.iter().filter(|candidate| {
            name.len() < 128
                && strsim::osa_distance(&name.to_ascii_lowercase(), &candidate.to_ascii_lowercase())
                    <= 1
        });
        match spelling::nearest(
            name,
            FIXED
                .iter()
                .map(|(known, _)| *known)
                .chain(close.map(String::as_str)),
        ) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => format!(
                "a header is `http_{}`, a query argument `arg_{name}`",
                name.to_ascii_lowercase().replace('-', "_")
            ),
        }
    }

    /// Whether it has its value as soon as the request's head has arrived.
    #[inline]
    pub fn is_of_the_head(&self) -> bool {
        use Variable::*;
        !matches!(
            self,
            RouteName
                | Status
                | ResponseBody
                | PostArg(_)
                | UpstreamAddr
                | UpstreamAttempt
                | RequestField(_)
                | ResponseField(_)
                | RetryAfter
        )
    }

    /// Whether `traffic` has it.
    pub fn exists_in(&self, traffic: Traffic) -> bool {
        use Variable::*;
        match self {
            RemoteAddr | RemotePort | ServerPort | RouteName => true,
            Payload | Turn => traffic != Traffic::Http,
            _ => traffic != Traffic::Tcp,
        }
    }

    /// The kinds of request body that it is read from.
    #[inline]
    pub(super) fn request_bodies(&self) -> RequestBodies {
        match self {
            Variable::PostArg(_) => RequestBodies::FORM,
            Variable::RequestField(path) => RequestBodies::with_field(path),
            _ => RequestBodies::default(),
        }
    }

    /// Its value, if it is a field of a JSON body.
    pub(super) fn json<'a>(&self, view: &View<'a>, scratch: &mut Vec<u8>) -> Option<Json<'a>> {
        match self {
            Variable::RequestField(path) => view.transaction.request_field(path, scratch),
            Variable::ResponseField(path) => view.transaction.response_field(path, scratch),
            _ => None,
        }
    }

    /// Fails if the variable is in a body that has not been read.
    #[inline]
    pub fn ready(&self, transaction: &Transaction) -> Result<(), Unread> {
        match self {
            Variable::PostArg(_) | Variable::RequestField(_)
                if transaction.has_unread(self.request_bodies()) =>
            {
                Err(Unread::Request)
            }
            Variable::ResponseBody if transaction.has_unread_answer() => Err(Unread::Response),
            Variable::ResponseField(_)
                if transaction.has_unread_answer() && transaction.has_json_answer() =>
            {
                Err(Unread::Response)
            }
            _ => Ok(()),
        }
    }

    /// `None` if the variable is absent.
    #[inline(always)]
    pub fn read<'a>(&self, view: &View<'a>, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let request = &view.transaction.request;
        match self {
            Variable::Uri => Some(request.path()),
            Variable::ComparableUri => Some(request.comparable_path()),
            Variable::Method => Some(request.method()),
            Variable::Header(name) => headers::first(&request.fields, name),
            Variable::Arg(name) => form_field(request.query()?, name, scratch),
            _ => self.read_uncommon(view, scratch),
        }
    }

    #[inline(never)]
    fn read_uncommon<'a>(&self, view: &View<'a>, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let transaction = view.transaction;
        let (request, peer) = (&transaction.request, &transaction.peer);
        scratch.clear();
        match self {
            Variable::Uri
            | Variable::ComparableUri
            | Variable::Method
            | Variable::Header(_)
            | Variable::Arg(_) => {
                return self.read(view, scratch);
            }
            Variable::Unset | Variable::RequestId => return None,
            Variable::UpstreamAddr | Variable::UpstreamAttempt
                if transaction.attempt.number == 0 =>
            {
                return None;
            }
            Variable::UpstreamAddr => return Some(&transaction.attempt.address),
            Variable::UpstreamAttempt => put(scratch, transaction.attempt.number),
            Variable::PeerAddr => put(scratch, peer.connection.ip().to_canonical()),
            Variable::Payload | Variable::Turn if transaction.turn == 0 => return None,
            Variable::Payload => return Some(&transaction.request_body.bytes),
            Variable::Turn => put(scratch, transaction.turn),
            Variable::Query => return request.query(),
            Variable::Scheme => return Some(if peer.tls { b"https" } else { b"http" }),
            Variable::Protocol if request.is_websocket() => return Some(b"websocket"),
            Variable::Protocol => {
                return Some(if request.version == Version::Http2 {
                    b"http2"
                } else {
                    b"http1"
                });
            }
            Variable::ServerProtocol => return Some(request.version.as_str().as_bytes()),
            Variable::RouteName => return Some(view.route_name.as_bytes()),
            Variable::Call => {
                return Some(transaction.call.as_bytes()).filter(|name| !name.is_empty());
            }
            Variable::CertSubject => return Some(peer.client_cert.as_ref()?.subject_cn.as_bytes()),
            Variable::CertFingerprint => {
                return Some(peer.client_cert.as_ref()?.fingerprint.as_bytes());
            }
            Variable::Cookie(name) => {
                return request
                    .fields
                    .get_all(NameId::COOKIE)
                    .find_map(|line| cookie(line, name));
            }
            Variable::PostArg(_) if !transaction.has_form() => return None,
            Variable::PostArg(name) => {
                return form_field(transaction.request_body.whole()?, name, scratch);
            }
            Variable::RequestField(path) if transaction.has_form() => {
                let name = path.only_key()?.as_bytes();
                return form_field(transaction.request_body.whole()?, name, scratch);
            }
            Variable::RequestField(_) | Variable::ResponseField(_) => {
                return self.json(view, scratch)?.text(scratch);
            }
            Variable::RetryAfter => put(scratch, transaction.retry_after?),
            Variable::EndOfWait(seconds) => {
                let wait = Duration::from_secs(seconds.or(transaction.retry_after)?.into());
                let end = (view.now)().duration_since(UNIX_EPOCH).ok()? + wait;
                put(scratch, end.as_millis().div_ceil(1000));
            }
            Variable::ResponseBody if transaction.answer == Answer::Upstream => {
                return transaction.response_body.whole();
            }
            Variable::ResponseBody => return Some(&transaction.prepared_body),
            Variable::RequestUri => {
                scratch.extend_from_slice(request.path());
                if let Some(query) = request.query() {
                    scratch.push(b'?');
                    scratch.extend_from_slice(query);
                }
            }
            Variable::Host => scratch.extend(
                without_final_dot(split_host_port(request.authority()?).0)
                    .iter()
                    .map(u8::to_ascii_lowercase),
            ),
            Variable::RemoteAddr => put(scratch, peer.remote.ip().to_canonical()),
            Variable::RemotePort => put_number(scratch, peer.remote.port()),
            Variable::ServerPort => put_number(scratch, peer.server_port),
            Variable::Status => put_number(scratch, transaction.response.status),
            Variable::Time => put(
                scratch,
                humantime::format_rfc3339_seconds((view.now)().max(UNIX_EPOCH)),
            ),
        }
        Some(scratch)
    }
}

fn put_number(out: &mut Vec<u8>, number: u16) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn cookie<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    line.split(|byte| *byte == b';').find_map(|pair| {
        let rest = pair.trim_ascii().strip_prefix(name)?;
        Some(
            rest.trim_ascii_start()
                .strip_prefix(b"=")?
                .trim_ascii_start(),
        )
    })
}

/// The first field called `name` in a query or a form. Few are escaped, and the rest are not copied.
#[inline(always)]
fn form_field<'a>(form: &'a [u8], name: &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let mut rest = form;
    let value = loop {
        let common = rest
            .iter()
            .zip(name)
            .take_while(|(a, b)| a == b && !matches!(a, b'%' | b'+' | b'&' | b'='))
            .count();
        match rest[common..] {
            [b'=', ref value @ ..] if common == name.len() => break value,
            [] | [b'&', ..] if common == name.len() => return Some(b""),
            [b'%' | b'+', ..] if let Some(value) = after_escaped_name(rest, name) => break value,
            _ => rest = &rest[rest.iter().position(|byte| *byte == b'&')? + 1..],
        }
    };
    let plain = value
        .iter()
        .position(|&byte| byte == b'&' || is_escape(byte))
        .unwrap_or(value.len());
    Some(match value.get(plain) {
        None | Some(b'&') => &value[..plain],
        Some(_) => decode(until(b'&', value), scratch),
    })
}

#[inline]
fn is_escape(byte: u8) -> bool {
    byte == b'%' || byte == b'+'
}

fn until(end: u8, text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(end, text).unwrap_or(text.len())]
}

/// The value of the first field of `form`, if its name decodes to `name`.
#[cold]
fn after_escaped_name<'a>(form: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let field = until(b'&', form);
    let key = until(b'=', field);
    decoded(key)
        .eq(name.iter().copied())
        .then(|| field.get(key.len() + 1..).unwrap_or_default())
}

#[cold]
fn decode<'a>(text: &[u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    scratch.clear();
    scratch.extend(decoded(text));
    scratch
}

/// Equality for the short texts of rules, which a call to `memcmp` would cost more than.
#[inline]
pub(super) fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

fn decoded(text: &[u8]) -> impl Iterator<Item = u8> {
    let words = text.split(|byte| *byte == b'+').enumerate();
    words.flat_map(|(index, word)| {
        (index > 0)
            .then_some(b' ')
            .into_iter()
            .chain(percent_decode(word))
    })
}
