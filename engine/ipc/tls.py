"""The certificate that both ports serve."""

import ssl
from pathlib import Path
from typing import NamedTuple


class Certificate(NamedTuple):
    chain: Path
    key: Path

    def serving(self) -> ssl.SSLContext:
        """Raises ValueError if the files are not a certificate and its key."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.chain, self.key, password="")  # or OpenSSL asks for one on the terminal
        except OSError as error:
            expected = "give a PEM certificate and its own key, without a passphrase"
            cause = expected if isinstance(error, ssl.SSLError) else error.strerror
            raise ValueError(f"{self.chain} and {self.key} cannot serve TLS: {cause}") from None
        return context

    def pinned(self) -> ssl.SSLContext:
        """For our own calls to our own port, whose address the certificate need not name."""
        context = ssl.create_default_context(cafile=self.chain)
        context.check_hostname = False
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        return context
