//! Renders the web pages. Each page is a function from a [`Visit`] and its parameters to HTML, by a template in
//! `templates/`.
//!
//! The public modules are the pages and their assets, which `whyred-server` routes to. The others are parts of pages.

pub mod assets;
pub mod comparison;
pub mod completion;
pub mod deletion;
pub mod failures;
pub mod history;
pub mod job;
pub mod login;
pub mod pasted_address;
pub mod run;
pub mod saved;
pub mod search;
pub mod status;
pub mod test_list;
pub mod test_page;

mod answer;
mod badges;
mod card;
mod changes;
mod chart;
mod facet_counts;
mod facets;
mod grid;
mod hits;
mod html;
mod line_chart;
mod natural_order;
mod page;
mod refiner;
mod result_table;
mod search_box;
mod visit;
mod welcome;

pub use page::{Frame, Outcome, Page};
pub use visit::{Permissions, Visit, own_path};
