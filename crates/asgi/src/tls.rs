//! The `tls` extension of a scope.

use std::sync::Arc;

use pyo3::types::{PyDict, PyList};
use pyo3::{intern, prelude::*};
use servery_server::tls::TlsInfo;

/// What many sessions have in common: our certificate, the version and the suite.
type Common = (Arc<str>, Option<u16>, Option<u16>);

/// Keeps the last dict to copy from, so that a request does not pay for the certificate's text.
#[derive(Default)]
pub struct TlsExtension(Option<(Common, Py<PyDict>)>);

impl TlsExtension {
    pub fn describe<'py>(
        &mut self,
        py: Python<'py>,
        tls: &TlsInfo,
    ) -> PyResult<Bound<'py, PyDict>> {
        let common = (tls.server_cert.clone(), tls.version, tls.cipher_suite);
        let template = match &mut self.0 {
            Some((known, template)) if *known == common => template,
            slot => &slot.insert((common, template(py, tls)?)).1,
        };
        let details = template.bind(py).copy()?;
        details
            .set_item(intern!(py, "client_cert_chain"), PyList::new(py, &tls.client_cert_chain)?)?;
        if let Some(name) = &tls.client_cert_name {
            details.set_item(intern!(py, "client_cert_name"), name)?;
        }
        Ok(details)
    }
}

fn template(py: Python<'_>, tls: &TlsInfo) -> PyResult<Py<PyDict>> {
    let template = PyDict::new(py);
    template.set_item(intern!(py, "server_cert"), &*tls.server_cert)?;
    template.set_item(intern!(py, "tls_version"), tls.version)?;
    template.set_item(intern!(py, "cipher_suite"), tls.cipher_suite)?;
    template.set_item(intern!(py, "client_cert_chain"), py.None())?;
    template.set_item(intern!(py, "client_cert_name"), py.None())?;
    // A certificate that fails verification ends the handshake, so no app ever sees one.
    template.set_item(intern!(py, "client_cert_error"), py.None())?;
    Ok(template.unbind())
}
