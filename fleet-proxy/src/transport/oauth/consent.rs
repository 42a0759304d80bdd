//! The page on which a person lets a client in, by showing a key.

use std::time::{Duration, SystemTime};

use fleet_credentials::Caller;
use fleet_credentials::keys::hash_of;
use fleet_mcp::wire::Json;
use fleet_os::random::random_word;
use fleet_os::time::unix_millis;
use html_escape::encode_quoted_attribute as escape;
use hyper::StatusCode;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue, LOCATION, REFERRER_POLICY};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::{Denial, Server, VOUCHER};
use crate::auth::grants::Terms;
use crate::record::Entry;
use crate::transport::http::rejection::Rejection;
use crate::transport::http::reply::{self, HttpResponse};
use crate::transport::http::unauthorized;

const PETITION: &str = "oauth petition";
const PAGE_LIFETIME: Duration = Duration::from_secs(600);
const MAX_STATE: usize = 4096;

#[derive(Deserialize)]
struct Query {
    client_id: String,
    redirect_uri: Option<String>,
    response_type: String,
    code_challenge: String,
    code_challenge_method: String,
    state: Option<String>,
    resource: Option<String>,
}

/// The authorization request that the page showed. It comes back in the form, signed, so that a
/// visit stores nothing.
#[derive(Serialize, Deserialize)]
struct AuthorizationRequest {
    terms: Terms,
    client_name: String,
    vouched_by: Option<String>,
    state: Option<String>,
    expiry: u64,
}

#[derive(Deserialize)]
struct Form {
    request: String,
    #[serde(default)]
    key: String,
    decision: String,
}

impl Server<'_> {
    /// Serves the consent page. An error is shown and not redirected, since anyone can
    /// register any redirect URI.
    pub(super) async fn ask_consent(&self) -> HttpResponse {
        self.read_petition()
            .await
            .map_or_else(|why| self.refuse(&why), |petition| self.form(&petition, StatusCode::OK, ""))
    }

    async fn read_petition(&self) -> Result<AuthorizationRequest, String> {
        let query: Query = serde_urlencoded::from_str(self.head.uri.query().unwrap_or_default())
            .map_err(|error| error.to_string())?;
        if query.response_type != "code"
            || query.code_challenge_method != "S256"
            || query.code_challenge.len() != 43
        {
            return Err(
                "only the code flow with PKCE is served; send response_type=code and an S256 code_challenge"
                    .to_owned(),
            );
        } else if query.state.as_ref().is_some_and(|state| state.len() > MAX_STATE) {
            return Err(format!("state may have {MAX_STATE} bytes"));
        }
        let audience = query.resource.map(|resource| self.audience(&resource)).transpose();
        let audience = audience.map_err(|Denial(error, why)| format!("{why} ({error})"))?.unwrap_or_default();
        let client = self.client(&query.client_id).await?;
        let redirect_uri = client
            .redirect(query.redirect_uri.as_deref())
            .ok_or("this redirect_uri is not one of the client's")?;
        Ok(AuthorizationRequest {
            terms: Terms {
                client: hash_of(query.client_id),
                redirect_uri,
                challenge: query.code_challenge,
                audience,
            },
            client_name: client
                .client_name
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| "An unnamed client".to_owned()),
            vouched_by: client.vouched_by,
            state: query.state,
            expiry: unix_millis(SystemTime::now() + PAGE_LIFETIME),
        })
    }

    pub(super) async fn take_consent(&self, form: &[u8]) -> Result<HttpResponse, Rejection> {
        let (auth, now) = (self.auth, SystemTime::now());
        let form = serde_urlencoded::from_bytes::<Form>(form).ok();
        let petition = form
            .as_ref()
            .and_then(|form| auth.signer.unseal::<AuthorizationRequest>(PETITION, &form.request));
        let Some((form, petition)) =
            form.zip(petition).filter(|(_, petition)| unix_millis(now) < petition.expiry)
        else {
            return Ok(self.refuse("this page has expired"));
        };
        if form.decision != "allow" {
            return Ok(self.send_back(&petition, ("error", "access_denied")));
        }
        let Some(holder) = auth.authenticator().holder_of_key(without_scheme(&form.key)).cloned() else {
            auth.throttle.record(self.head, None, "an unknown credential");
            unauthorized::count_guess(auth).await?;
            return Ok(self.form(
                &petition,
                StatusCode::UNAUTHORIZED,
                "That key is not valid. Check it, and try again.",
            ));
        };
        if let Some(robot) =
            petition.terms.audience.strip_suffix("/mcp").filter(|robot| !holder.reaches(robot))
        {
            let complaint = format!("That key does not reach {}. Use one that does.", escape(robot));
            return Ok(self.form(&petition, StatusCode::FORBIDDEN, &complaint));
        }
        let id = random_word().map_err(|error| Rejection::overloaded(error.to_string()))?;
        let code = auth.change_grants(|grants| grants.allow(id, petition.terms.clone(), &holder, now));
        self.record(&holder, &petition);
        Ok(self.send_back(&petition, ("code", &auth.signer.seal(VOUCHER, &code))))
    }

    fn record(&self, holder: &Caller, petition: &AuthorizationRequest) {
        let (recorder, terms) = (&self.auth.robots.recorder, &petition.terms);
        let arguments = json!({"client": petition.client_name, "redirect": destination(terms), "path": format!("/{}", terms.audience)});
        recorder.add(&Entry {
            caller: Some(holder),
            tool: "oauth allow",
            arguments: &recorder.redactor.borrow().arguments(&Json::of(&arguments)).0,
            ..Entry::of_fleet(recorder.ids.next())
        });
        recorder.calls.flush();
    }

    fn send_back(&self, petition: &AuthorizationRequest, answer: (&str, &str)) -> HttpResponse {
        let state = petition.state.as_deref().map(|state| ("state", state));
        let pairs = [answer, ("iss", &self.issuer)].into_iter().chain(state);
        let location = Url::parse_with_params(&petition.terms.redirect_uri, pairs).ok();
        let mut response = reply::empty(StatusCode::SEE_OTHER);
        response.headers_mut().extend(location.and_then(|url| Some((LOCATION, url.as_str().parse().ok()?))));
        response
    }

    fn form(&self, petition: &AuthorizationRequest, status: StatusCode, complaint: &str) -> HttpResponse {
        let origin = match &petition.vouched_by {
            Some(host) => format!("Its name comes from {host}."),
            None => "It chose that name itself.".to_owned(),
        };
        let content = format!(
            include_str!("consent.html"),
            client = escape(&petition.client_name),
            origin = escape(&origin),
            resource = escape(&format!("{}/{}", self.issuer, petition.terms.audience)),
            destination = escape(&destination(&petition.terms)),
            request = self.auth.signer.seal(PETITION, petition),
            complaint = complaint,
        );
        page(status, &content)
    }

    fn refuse(&self, why: &str) -> HttpResponse {
        self.auth.throttle.record(self.head, None, "a sign-in that is not valid");
        let why = escape(why);
        page(
            StatusCode::BAD_REQUEST,
            &format!(
                "<h1>Cannot sign in</h1><p role=\"alert\">{why}</p><p>Start again from your client.</p>"
            ),
        )
    }
}

/// People paste a key as it stands in a client's settings.
fn without_scheme(key: &str) -> &str {
    let parts = key.trim().split_once(char::is_whitespace);
    parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or(key, |(_, key)| key).trim()
}

/// Where the code goes, as a person can judge it.
fn destination(terms: &Terms) -> String {
    match terms.redirect_uri.parse::<Url>() {
        Ok(url) if url.scheme().starts_with("http") && url.is_special() => url.authority().to_owned(),
        Ok(url) => format!("the app that opens {}://{}", url.scheme(), url.authority()),
        Err(_) => terms.redirect_uri.clone(),
    }
}

fn page(status: StatusCode, content: &str) -> HttpResponse {
    let html = include_str!("page.html").replace("<!-- content -->", content);
    let mut response = reply::whole(status, "text/html; charset=utf-8", html.into());
    // No form-action: browsers apply it to the redirect that follows.
    let policy = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'";
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy));
    // With no-referrer, the form would be posted with the Origin "null".
    response.headers_mut().insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    response
}
