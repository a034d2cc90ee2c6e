package transport

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	identityFile  = "identity"
	rosterFile    = "roster"
	directoryFile = "directory"

	identityHeader = "sojourn identity 1\n"
)

// StateFiles are the files under a host's directory that this package keeps. A
// plain copy of those that exist is sound at any moment.
var StateFiles = []string{identityFile, rosterFile, directoryFile}

// identity is a host's secrets.
type identity struct {
	Seed        [ed25519.SeedSize]byte
	Fleet       roster.Key // zero until a join has succeeded
	FleetSecret [32]byte
}

func newIdentity() identity { return identity{Seed: randomSecret()} }

func randomSecret() (secret [32]byte) {
	_, _ = rand.Read(secret[:]) // it never fails
	return secret
}

func (id identity) private() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(id.Seed[:]) }
func (id identity) enrolled() bool              { return id.Fleet != roster.Key{} }

func derive(secret [32]byte, purpose string) [32]byte {
	mac := hmac.New(sha256.New, secret[:])
	mac.Write([]byte(purpose))
	return [32]byte(mac.Sum(nil))
}

func (id identity) save(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return replaceFile(filepath.Join(dir, identityFile), append([]byte(identityHeader), wire.Marshal(id)...), true)
}

// readFile decodes a file that is header and then one value.
func readFile[T any](path, header string) (v T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return v, err
	}
	body, ok := bytes.CutPrefix(data, []byte(header))
	if !ok {
		return v, fmt.Errorf("%s is damaged, or was written by a newer hostd", path)
	}
	if v, err = wire.Unmarshal[T](body); err != nil {
		return v, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return v, nil
}

// replaceFile swaps in a new owner-only file, all or nothing.
func replaceFile(path string, data []byte, sync bool) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil && sync {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err = os.Rename(file.Name(), path); err != nil || !sync {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	_ = dir.Sync() // Windows cannot
	return dir.Close()
}

// A dossier is what a directory says of its host.
type dossier struct {
	identity
	roster     *roster.Roster
	rosterSize int
	self       *roster.Host
}

type noHostError string

func (dir noHostError) Error() string {
	return fmt.Sprintf("%s holds no host; found a fleet with hostd init, or enter one with hostd join", string(dir))
}
func (noHostError) Unwrap() error { return fs.ErrNotExist }

// readDossier returns an unfinished join's identity along with noHostError.
func readDossier(dir string) (d dossier, err error) {
	d.identity, err = readFile[identity](filepath.Join(dir, identityFile), identityHeader)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !d.enrolled() {
		return d, noHostError(dir)
	} else if err != nil {
		return d, err
	}
	path := filepath.Join(dir, rosterFile)
	data, err := os.ReadFile(path)
	if err == nil {
		d.roster, d.rosterSize, err = roster.Decode(d.Fleet, data)
	}
	if err != nil {
		// Not wrapped: a missing roster must not pass for an empty directory.
		return d, fmt.Errorf("cannot read %s: %v; restore it from a backup", path, err)
	}
	if d.self = d.roster.Enrolled(roster.KeyOf(d.private())); d.self == nil {
		return d, fmt.Errorf("%s does not list this host: it is damaged, or the admin that enrolled this host was revoked", path)
	}
	return d, nil
}

// establish makes dir a host's. The identity goes last, so that a crash leaves
// a directory that can be enrolled again.
func establish(dir string, id identity, members *roster.Roster) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := replaceFile(filepath.Join(dir, rosterFile), members.Encode(), true); err != nil {
		return err
	}
	return id.save(dir)
}

// Identify returns the host that lives in dir. If none does, the error is
// fs.ErrNotExist.
func Identify(dir string) (Member, error) {
	d, err := readDossier(dir)
	if err != nil {
		return Member{}, err
	}
	return memberOf(d.self), nil
}

// The prefix keeps a caller's message from passing for a roster entry or a TLS handshake.
func signedMessage(message []byte) []byte { return append([]byte("sojourn message\x00"), message...) }

// Sign signs message as this host.
func (n *Node) Sign(message []byte) []byte { return ed25519.Sign(n.private, signedMessage(message)) }

// Verify reports whether signature is what m's Node.Sign gave for message.
func (m Member) Verify(message, signature []byte) bool {
	return len(m.Key) == ed25519.PublicKeySize && ed25519.Verify(m.Key, signedMessage(message), signature)
}

// Secret returns a key that is known only to hosts that have been members.
func (n *Node) Secret(purpose string) [32]byte { return derive(n.id.FleetSecret, "shared "+purpose) }
