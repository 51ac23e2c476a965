//! Reading a PostgreSQL URL, and the `PG*` variables that fill its gaps.
//!
//! sqlx ignores settings that it does not know, and checks certificates less strictly than libpq does.
//! Here a setting that would not do what it says is refused. No error message quotes a value.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

/// The parameters that sqlx reads from a URL's query. sqlx logs any other parameter with its value,
/// which could be a password under a misspelt name.
const FOR_SQLX: &str = "application_name dbname host hostaddr options password port ssl-ca \
    ssl-cert ssl-key ssl-mode ssl-root-cert sslcert sslkey sslmode sslrootcert \
    statement-cache-capacity user";

/// Settings of libpq that sqlx lacks: the parameter, its environment variable, and the values that are
/// accepted because sqlx's behaviour already satisfies them.
const FIXED: [(&str, Option<&str>, &[&str]); 23] = [
    (
        "channel_binding",
        Some("PGCHANNELBINDING"),
        &["prefer", "disable"],
    ),
    ("client_encoding", None, &["UTF8", "UTF-8"]),
    ("gssencmode", Some("PGGSSENCMODE"), &["prefer", "disable"]),
    ("keepalives", None, &["0"]),
    ("keepalives_count", None, &[]),
    ("keepalives_idle", None, &[]),
    ("keepalives_interval", None, &[]),
    (
        "load_balance_hosts",
        Some("PGLOADBALANCEHOSTS"),
        &["disable"],
    ),
    (
        "min_protocol_version",
        Some("PGMINPROTOCOLVERSION"),
        &["3.0"],
    ),
    ("passfile", None, &[]),
    ("require_auth", Some("PGREQUIREAUTH"), &[]),
    ("requirepeer", Some("PGREQUIREPEER"), &[]),
    ("requiressl", Some("PGREQUIRESSL"), &["0"]),
    ("service", Some("PGSERVICE"), &[]),
    (
        "ssl_max_protocol_version",
        Some("PGSSLMAXPROTOCOLVERSION"),
        &["TLSv1.3"],
    ),
    (
        "ssl_min_protocol_version",
        Some("PGSSLMINPROTOCOLVERSION"),
        &["TLSv1.2", "TLSv1.1", "TLSv1"],
    ),
    ("sslcertmode", Some("PGSSLCERTMODE"), &["allow"]),
    ("sslcompression", Some("PGSSLCOMPRESSION"), &["0"]),
    ("sslcrl", Some("PGSSLCRL"), &[]),
    ("sslcrldir", Some("PGSSLCRLDIR"), &[]),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), &["postgres"]),
    ("sslsni", Some("PGSSLSNI"), &["1"]),
    (
        "target_session_attrs",
        Some("PGTARGETSESSIONATTRS"),
        &["any", "read-write", "primary"],
    ),
];

const SSL_MODE: [&str; 2] = ["sslmode", "ssl-mode"];
const ROOT_CERT: [&str; 3] = ["sslrootcert", "ssl-root-cert", "ssl-ca"];
const TIMEOUT: &str = "connect_timeout";

/// How to make one connection.
pub(super) struct Target {
    pub(super) options: PgConnectOptions,
    pub(super) timeout: Option<Duration>,
}

/// A URL's parameters, not decoded.
struct UrlParameters<'a>(Vec<(&'a str, &'a str)>);

/// A value, and the name of the parameter or variable that it came from.
struct Setting<'a> {
    name: &'a str,
    value: String,
}

/// Parses the URL, and reads `.pgpass` too. The options have not loaded any certificate yet.
pub(super) fn read(url: &str) -> Result<Target, String> {
    let rest = url.split_once("://").map_or("", |(_, rest)| rest);
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let is_cut_short = authority.contains(':') && !authority.contains('@') && tail.contains('@');
    if is_cut_short || tail.contains('#') {
        return Err("write / ? # and @ in a name or password as %2F %3F %23 and %40".into());
    }
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    let query = UrlParameters(Vec::from_iter(
        pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))),
    ));
    query.check_names()?;
    query.check_fixed()?;
    query.check_address(authority.rsplit('@').next().unwrap_or_default())?;
    let (mode, timeout) = (query.ssl_mode()?, query.timeout()?);

    let user = authority.rsplit_once('@').map_or("", |(user, _)| user);
    let has_password = user.split_once(':').is_some_and(|it| !it.1.is_empty())
        || query.get(&["password"], Some("PGPASSWORD")).is_some();
    // Any password keeps sqlx from reading `.pgpass`, whose malformed lines it would log in full.
    let blank = if has_password { "" } else { "password=&" };
    let url = format!("{base}?{blank}{}", query.for_sqlx());
    let mut options: PgConnectOptions = url.parse().map_err(|error| format!("{error}"))?;
    if !has_password && let Some(password) = stored_password(&options) {
        options = options.password(&password);
    }
    if query.trusts_system() && variable("PGSSLROOTCERT").is_some() {
        // sqlx has treated `PGSSLROOTCERT` as a file name, so override that.
        options = options.ssl_root_cert_from_pem(Vec::new());
    }
    let options = options.ssl_mode(mode).disable_statement_logging();
    Ok(Target { options, timeout })
}

impl<'a> UrlParameters<'a> {
    fn get(&self, names: &[&str], fallback: Option<&'a str>) -> Option<Setting<'a>> {
        match self.0.iter().rfind(|(name, _)| names.contains(name)) {
            Some(&(name, value)) => Some(Setting {
                name,
                value: value.into(),
            }),
            None => variable(fallback?),
        }
    }

    /// The error gives an unknown parameter's position, not its name, which may be a piece of a password.
    fn check_names(&self) -> Result<(), String> {
        let is_known =
            |name| is_for_sqlx(name) || name == TIMEOUT || FIXED.iter().any(|it| it.0 == name);
        match self.0.iter().position(|(name, _)| !is_known(*name)) {
            Some(index) => Err(format!(
                "parameter {} is none of: {TIMEOUT} {FOR_SQLX}",
                index + 1
            )),
            None => Ok(()),
        }
    }

    fn check_fixed(&self) -> Result<(), String> {
        for (parameter, fallback, allowed) in FIXED {
            let Some(Setting { name, value }) = self.get(&[parameter], fallback) else {
                continue;
            };
            if !allowed.iter().any(|it| it.eq_ignore_ascii_case(&value)) {
                let mut problem = format!("`{name}` cannot be honoured; leave it out");
                if !allowed.is_empty() {
                    problem += &format!(", or set it to {}", allowed.join(" or "));
                }
                if parameter == "channel_binding" {
                    problem += ", and check the server with `sslmode=verify-full`";
                }
                return Err(problem);
            }
        }
        Ok(())
    }

    /// sqlx would treat a list of hosts as one host name, and ignore a variable that it cannot parse.
    fn check_address(&self, address: &str) -> Result<(), String> {
        let after_ipv6 = address.rsplit(']').next().unwrap_or_default();
        let has_port = after_ipv6
            .split_once(':')
            .is_some_and(|it| !it.1.is_empty());
        let is_list = |hosts: &str| hosts.contains(',') || hosts.to_uppercase().contains("%2C");
        if is_list(address) {
            return Err("`host` must be one host".into());
        }
        let check = |parameter, fallback, wanted, is_good: &dyn Fn(&str) -> bool| match self
            .get(&[parameter], fallback)
        {
            Some(it) if !is_good(&it.value) => Err(format!("`{}` must be one {wanted}", it.name)),
            _ => Ok(()),
        };
        let (host, port) = (
            address.is_empty().then_some("PGHOST"),
            (!has_port).then_some("PGPORT"),
        );
        check("host", host, "host", &|it| !is_list(it))?;
        check("port", port, "port number", &|it| it.parse::<u16>().is_ok())?;
        check("hostaddr", Some("PGHOSTADDR"), "IP address", &|it| {
            it.replace("%3A", ":")
                .replace("%3a", ":")
                .parse::<IpAddr>()
                .is_ok()
        })
    }

    fn root_cert(&self) -> Option<Setting<'a>> {
        (self.get(&ROOT_CERT, Some("PGSSLROOTCERT"))).filter(|it| !it.value.is_empty())
    }

    fn trusts_system(&self) -> bool {
        self.root_cert().is_some_and(|it| it.value == "system")
    }

    fn ssl_mode(&self) -> Result<PgSslMode, String> {
        let default = match self.trusts_system() {
            true => "verify-full",
            false => "prefer",
        };
        let written = self.get(&SSL_MODE, Some("PGSSLMODE"));
        let (name, value) = written.map_or(("sslmode", default.into()), |it| (it.name, it.value));
        let problem = match (value.parse(), self.root_cert()) {
            (Err(_), _) => "is none of: disable prefer require verify-full".into(),
            (Ok(PgSslMode::VerifyFull), _) => return Ok(PgSslMode::VerifyFull),
            // sqlx always trusts the public authorities too, so only the host name identifies the server.
            (Ok(PgSslMode::VerifyCa), _) => "cannot be verify-ca, which would accept any publicly \
                trusted certificate; use verify-full"
                .into(),
            (Ok(PgSslMode::Allow), _) => {
                "cannot be allow, which would never try TLS; use prefer".into()
            }
            // libpq checks the server against the root certificate whenever it uses TLS.
            (Ok(mode), Some(root))
                if !matches!(mode, PgSslMode::Disable) || self.trusts_system() =>
            {
                format!("must be verify-full for `{}` to be checked", root.name)
            }
            (Ok(mode), _) => return Ok(mode),
        };
        Err(format!("`{name}` {problem}"))
    }

    fn timeout(&self) -> Result<Option<Duration>, String> {
        let Some(Setting { name, value }) = self.get(&[TIMEOUT], Some("PGCONNECT_TIMEOUT")) else {
            return Ok(None);
        };
        let seconds: i64 =
            (value.parse()).map_err(|_| format!("`{name}` must be whole seconds"))?;
        Ok((seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs())))
    }

    fn for_sqlx(&self) -> String {
        let is_read_here =
            |name| SSL_MODE.contains(name) || ROOT_CERT.contains(name) && self.trusts_system();
        let pairs = (self.0.iter()).filter(|(name, _)| is_for_sqlx(name) && !is_read_here(name));
        Vec::from_iter(pairs.map(|(name, value)| format!("{name}={value}"))).join("&")
    }
}

fn is_for_sqlx(name: &str) -> bool {
    name.starts_with("options[") || FOR_SQLX.split(' ').any(|it| it == name)
}

fn variable(name: &str) -> Option<Setting<'_>> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    let value = value.to_string_lossy().into();
    Some(Setting { name, value })
}

/// The first match in `PGPASSFILE`, or else in the user's own password file.
fn stored_password(options: &PgConnectOptions) -> Option<String> {
    let own = match cfg!(windows) {
        true => env::var_os("APPDATA").map(|it| Path::new(&it).join("postgresql/pgpass.conf")),
        false => env::home_dir().map(|home| home.join(".pgpass")),
    };
    let named = env::var_os("PGPASSFILE").map(PathBuf::from);
    (named.into_iter().chain(own)).find_map(|path| password_in(&path, options))
}

fn password_in(path: &Path, options: &PgConnectOptions) -> Option<String> {
    let text = read_private(path).inspect_err(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            tracing::warn!(path = %path.display(), %error, "ignoring a password file");
        }
    });
    let socket = options.get_socket().and_then(|it| it.to_str());
    let host = socket
        .unwrap_or(options.get_host())
        .trim_matches(['[', ']']);
    let (port, user) = (options.get_port().to_string(), options.get_username());
    let wanted = [host, &port, options.get_database().unwrap_or(user), user];
    let matches = |(field, wanted): (&String, &str)| {
        field == "*" || field == wanted || field == "localhost" && wanted.starts_with('/')
    };
    let text = text.ok()?;
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let mut entries = lines.map(fields).filter(|fields| fields.len() == 5);
    entries.find(|it| it.iter().zip(wanted).all(matches))?.pop()
}

fn read_private(path: &Path) -> io::Result<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path)?) & 0o77 != 0 {
        return Err(io::Error::other("its mode must be 0600 or stricter"));
    }
    Ok(String::from_utf8_lossy(&fs::read(path)?).into())
}

/// Splits `HOST:PORT:DATABASE:USER:PASSWORD`, where a backslash escapes the next character.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(next) = chars.next() {
        match next {
            ':' if fields.len() < 4 => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or(next)),
            _ => field.push(next),
        }
    }
    fields.push(field);
    fields
}
