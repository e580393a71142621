//! `packages`, against repositories that stock tools make and sign.

mod hops;
mod logins;
mod publisher;
mod recipe;
mod repositories;
mod signer;
mod trust;
