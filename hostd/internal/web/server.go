package web

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/runtime"
)

const (
	tokenFile      = "http.token"
	minTokenLength = 16
)

// A Server is the status page's address, and who may use it.
type Server struct {
	URL       string
	TokenFile string // "" on loopback, where no token is needed

	listener net.Listener
	guard    func(http.Handler) http.Handler
}

// Listen takes address: HOST:PORT, or a port alone for loopback. Anywhere else
// the server demands the token in the host's directory, made if need be.
func Listen(address, dir string) (*Server, error) {
	listener, err := net.Listen("tcp", withHost(address))
	if err != nil {
		return nil, err
	}
	s := &Server{URL: "http://" + listener.Addr().String(), listener: listener, guard: onlyLocalNames}
	if listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		return s, nil
	}
	s.TokenFile = filepath.Join(dir, tokenFile)
	token, err := loadToken(s.TokenFile)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	s.guard = func(next http.Handler) http.Handler { return withToken(token, next) }
	return s, nil
}

// Close gives the address up.
func (s *Server) Close() { _ = s.listener.Close() }

// Serve shows a host in the background. Call stop before closing the host.
func (s *Server) Serve(h *runtime.Host, builtIn *agents.Agents) (stop func()) {
	o := &observer{host: h, builtIn: builtIn}
	server := &http.Server{
		Handler: s.guard(routes(o.state, o.metrics())), ErrorLog: slog.NewLogLogger(h.Log().Handler(), slog.LevelWarn),
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
	}
	go func() {
		if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			h.Log().Error("the status page has stopped", "error", err)
		}
	}()
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
	}
}

func withHost(address string) string {
	port := strings.TrimPrefix(address, ":")
	if strings.Trim(port, "0123456789") == "" {
		return "127.0.0.1:" + port
	}
	return address
}

func loadToken(path string) (string, error) {
	stored, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		token := rand.Text()
		return token, os.WriteFile(path, []byte(token+"\n"), 0o600)
	}
	token := strings.TrimSpace(string(stored))
	if err == nil && len(token) < minTokenLength {
		err = fmt.Errorf("the token in %s is under %d characters; delete the file to get a new one", path, minTokenLength)
	}
	return token, err
}

// withToken takes the token as a bearer token, or as the password that a
// browser asks for.
func withToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, given, basic := r.BasicAuth()
		if !basic {
			given = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		}
		if subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="hostd"`)
			http.Error(w, "give the token in this host's "+tokenFile+", as a bearer token or as the password", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// onlyLocalNames stops a web site from reading the page through the viewer's
// browser, by pointing a name of its own at loopback.
func onlyLocalNames(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := (&url.URL{Host: r.Host}).Hostname()
		if _, err := netip.ParseAddr(name); err != nil && !strings.EqualFold(name, "localhost") {
			http.Error(w, "without a token this page is served only as localhost or by IP address", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
