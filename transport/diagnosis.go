package transport

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"unicode"

	"github.com/quic-go/quic-go"

	"github.com/sojourn-agents/sojourn/transport/internal/tunnel"
)

// Why a connection was closed.
const (
	codeDone quic.ApplicationErrorCode = iota
	codeGoodbye
	codeRevoked
	codeSilent
	codeReplaced
)

// Why a stream was reset.
const (
	codeClosed quic.StreamErrorCode = iota
	codeNoService
)

func hangUp(conn *quic.Conn, code quic.ApplicationErrorCode) { _ = conn.CloseWithError(code, "") }

// A refusal is an answer that asking again will not change.
type refusal string

func (r refusal) Error() string { return string(r) }

var (
	errCutOff     = errors.New("it says that this host was revoked")
	errRestarted  = errors.New("it restarted")
	errSilent     = errors.New("it stopped answering")
	errWrongFleet = errors.New("the host at that address belongs to another fleet")
)

func unreachable(host string, err error) error { return fmt.Errorf("cannot reach %s: %w", host, err) }

// explainDial says what to check when an address does not answer.
func explainDial(address string, err error) error {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nothing answers on UDP at %s: the port is closed; is hostd serve running there?", address)
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return fmt.Errorf("nothing answers on UDP at %s: there is no route to it", address)
	case errors.As(err, new(*quic.IdleTimeoutError)), errors.As(err, new(*quic.HandshakeTimeoutError)):
		return fmt.Errorf("nothing answers on UDP at %s; check that the machine is up and that firewalls let UDP through", address)
	}
	if failure, ok := errors.AsType[*quic.TransportError](err); ok && failure.ErrorCode.IsCryptoError() {
		return fmt.Errorf("what answers on UDP at %s is not hostd: %s", address, printable(err.Error()))
	}
	return err
}

// explain puts the end of a connection or stream in plain words.
func explain(err error) error {
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok {
		switch {
		case !closed.Remote:
			return errors.New("the link was closed")
		case closed.ErrorCode == codeGoodbye:
			return errors.New("it shut down")
		case closed.ErrorCode == codeRevoked:
			return errCutOff
		case closed.ErrorCode == codeSilent:
			return errors.New("it stopped hearing this host")
		case closed.ErrorCode == codeReplaced:
			return errors.New("it has a newer link from this host; is a copy of this directory serving too?")
		}
		return errors.New("it closed the link")
	}
	if reset, ok := errors.AsType[*quic.StreamError](err); ok {
		switch {
		case !reset.Remote:
			return io.ErrClosedPipe
		case reset.ErrorCode == codeNoService:
			return errNoService
		}
		return errors.New("it closed the stream")
	}
	switch {
	case errors.As(err, new(*quic.StatelessResetError)):
		return errRestarted
	case errors.As(err, new(*quic.IdleTimeoutError)):
		return errSilent
	case errors.Is(err, tunnel.ErrBroken):
		return tunnel.ErrBroken
	case errors.As(err, new(*quic.TransportError)):
		return errors.New(printable(err.Error()))
	}
	return err
}

// printable makes what another host said safe to show.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, fmt.Sprintf("%.400s", text))
}
