package transport

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"errors"
	"math/big"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// What a connection is for, as TLS's application protocol.
const (
	forLink = "sojourn"
	forJoin = "sojourn-join"
)

// A fingerprint is enough of a key that nobody can make another to match.
type fingerprint [16]byte

func fingerprintOf(key roster.Key) fingerprint { return fingerprint(key[:len(fingerprint{})]) }
func (f fingerprint) String() string           { return hex.EncodeToString(f[:]) }

// newTLS returns the settings of both ends of a connection. The certificate is
// only an envelope for the key: TLS proves that the peer holds it, and the
// roster, not an issuer or a date, says whether it is a member.
func newTLS(private ed25519.PrivateKey, fleet fingerprint, purposes ...string) (*tls.Config, error) {
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: fleet.String()},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		Certificates:           []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		NextProtos:             purposes,
		MinVersion:             tls.VersionTLS13,
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true,
		SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) != 1 || state.PeerCertificates[0].PublicKeyAlgorithm != x509.Ed25519 {
				return errors.New("the certificate is not a host's")
			}
			return nil
		},
	}, nil
}

// presented returns the key that the peer proved, and the fleet that it claims.
func presented(conn *quic.Conn) (key roster.Key, fleet string) {
	certificate := conn.ConnectionState().TLS.PeerCertificates[0]
	return roster.Key(certificate.PublicKey.(ed25519.PublicKey)), certificate.Subject.CommonName
}

const (
	handshakePatience = 5 * time.Second
	maxStreams        = 1 << 16
)

func quicConfig(relayed bool) *quic.Config {
	c := &quic.Config{
		HandshakeIdleTimeout: handshakePatience,
		// Heartbeats find a dead peer long before this.
		MaxIdleTimeout:        5 * relayedPace,
		MaxIncomingStreams:    maxStreams,
		MaxIncomingUniStreams: -1,
		// Far above a stream's window, so that streams nobody is reading do not
		// stall the others.
		InitialConnectionReceiveWindow:   256 << 20,
		MaxConnectionReceiveWindow:       256 << 20,
		EnableDatagrams:                  true,
		EnableStreamResetPartialDelivery: true,
		// The least that QUIC allows fits VPNs and mobile networks; the path is
		// then probed for more.
		InitialPacketSize: 1200,
	}
	if relayed {
		c.InitialPacketSize = 1452
		c.HandshakeIdleTimeout *= 2
	}
	return c
}
