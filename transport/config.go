package transport

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// defaultPort is the UDP port of an address that names none.
const defaultPort = 7400

// A port chosen for a host lies below the range that systems lend to clients,
// so that none of them holds it when the host starts.
const firstFreePort, lastFreePort = 10000, 32767

// Config says how a host meets the network.
type Config struct {
	// Listen is the UDP address to serve on. Without one the host only dials out.
	Listen string `toml:"listen"`
	// Advertise is the address that others dial, if that is not Listen.
	Advertise string `toml:"advertise"`
	// Metered makes an idle host send and receive as little as it can.
	Metered bool `toml:"metered"`
}

// address is what the roster should say of a settled Config.
func (c Config) address() string {
	if c.Advertise != "" {
		return c.Advertise
	}
	return c.Listen
}

// settle fills in what c leaves open: the port, and the address to advertise
// for a wildcard.
func (c Config) settle() (Config, error) {
	if c.Listen == "" {
		if c.Advertise != "" {
			return c, errors.New("a host that advertises an address must listen: give it a listen address too")
		}
		return c, nil
	}
	host, port, err := splitAddress(c.Listen, defaultPort)
	if err == nil && port == 0 {
		port, err = freePort(host)
	}
	if err != nil {
		return c, err
	}
	c.Listen = joinAddress(host, port)
	switch {
	case c.Advertise != "":
		listenPort := port
		if host, port, err = splitAddress(c.Advertise, listenPort); err != nil {
			return c, err
		}
		if isWildcard(host) {
			return c, fmt.Errorf("nobody can dial %s: advertise this machine's name or address", c.Advertise)
		}
		if port == 0 {
			port = listenPort
		}
	case isWildcard(host):
		if host, err = outwardAddress(); err != nil {
			return c, err
		}
	default:
		return c, roster.CheckAddress(c.Listen)
	}
	c.Advertise = joinAddress(host, port)
	return c, roster.CheckAddress(c.Advertise)
}

// claim settles c for a new host and proves that it can listen there.
func (c Config) claim() (Config, error) {
	c, err := c.settle()
	if err != nil || c.Listen == "" {
		return c, err
	}
	conn, err := listenUDP(c.Listen)
	if err != nil {
		return c, err
	}
	return c, conn.Close()
}

// splitAddress reads HOST:PORT, :PORT, HOST or PORT.
func splitAddress(address string, fallbackPort int) (host string, port int, err error) {
	if _, err := strconv.Atoi(address); err == nil {
		address = ":" + address
	}
	bare := strings.Trim(address, "[]")
	if _, err := netip.ParseAddr(bare); err == nil || !strings.Contains(address, ":") {
		return bare, fallbackPort, nil
	}
	host, digits, err := net.SplitHostPort(address)
	number, badPort := strconv.ParseUint(digits, 10, 16)
	if err != nil || badPort != nil {
		return "", 0, fmt.Errorf("%q is not an address such as 192.0.2.7:7400 or :7400", address)
	}
	return host, int(number), nil
}

func joinAddress(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

func isWildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func freePort(host string) (port int, err error) {
	for range 100 {
		port = firstFreePort + rand.N(lastFreePort-firstFreePort+1)
		var conn *net.UDPConn
		if conn, err = listenUDP(joinAddress(host, port)); err == nil {
			return port, conn.Close()
		}
	}
	return 0, err
}

// outwardAddress returns this machine's first address, IPv4 for choice.
func outwardAddress() (string, error) {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return "", err
	}
	for _, wantV4 := range []bool{true, false} {
		for _, address := range addresses {
			if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() && (network.IP.To4() != nil) == wantV4 {
				return network.IP.String(), nil
			}
		}
	}
	return "", errors.New("this machine has no network address; say which one others should dial with --advertise")
}
