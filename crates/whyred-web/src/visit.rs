//! Describes who is asking for a page.

use whyred_service::Service;

/// One request for a page.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    /// The service, limited to the repositories that the visitor may see.
    pub service: &'a Service,
    pub may: Permissions,
    /// The daemon's public address, without a slash at its end.
    pub site: &'a str,
}

/// What a visitor may do besides reading. The pages offer no other action.
#[derive(Clone, Copy, Default)]
pub struct Permissions {
    pub add_logs: bool,
    /// True if this very request may make the daemon fetch and store the run of a pasted address.
    pub fetch_runs: bool,
    pub edit_saved: bool,
    pub delete_jobs: bool,
}

/// Returns the link if it is a path on this site, so that redirecting to it leads nowhere else.
pub fn own_path(link: &str) -> Option<&str> {
    // Browsers take `//` and `/\` for the start of another site.
    let is_own = link.starts_with('/')
        && !link[1..].starts_with(['/', '\\'])
        && link.bytes().all(|byte| byte.is_ascii_graphic());
    is_own.then_some(link)
}
