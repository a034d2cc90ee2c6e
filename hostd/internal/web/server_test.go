package web

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

var blank = routes(func(context.Context, bool) state { return state{} }, http.NotFoundHandler())

func status(handler http.Handler, method, url, authorization string) int {
	request, response := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	request.Header.Set("Authorization", authorization)
	handler.ServeHTTP(response, request)
	return response.Code
}

func TestAPortAloneMeansLoopback(t *testing.T) {
	for address, want := range map[string]string{
		"8080": "127.0.0.1:8080", ":8080": "127.0.0.1:8080", "0.0.0.0:8080": "0.0.0.0:8080", "[::1]:8080": "[::1]:8080",
	} {
		if got := withHost(address); got != want {
			t.Errorf("%s means %s, want %s", address, got, want)
		}
	}
}

func TestOnlyTheTokenOpensThePage(t *testing.T) {
	for authorization, want := range map[string]int{
		"Bearer sesame":      http.StatusOK,
		"Basic OnNlc2FtZQ==": http.StatusOK,           // ":sesame"
		"Basic c2VzYW1lOg==": http.StatusUnauthorized, // "sesame:"
		"Bearer sesam":       http.StatusUnauthorized,
		"":                   http.StatusUnauthorized,
	} {
		if got := status(withToken("sesame", blank), "GET", "/state", authorization); got != want {
			t.Errorf("%q gets %d, want %d", authorization, got, want)
		}
	}
}

func TestWithoutATokenOnlyLocalNamesAreServed(t *testing.T) {
	for url, want := range map[string]int{
		"http://localhost:1/state": http.StatusOK, "http://127.0.0.1:1/": http.StatusOK, "http://[::1]:1/main.js": http.StatusOK,
		"http://localhost.example:1/state": http.StatusForbidden,
	} {
		if got := status(onlyLocalNames(blank), "GET", url, ""); got != want {
			t.Errorf("%s gets %d, want %d", url, got, want)
		}
	}
}

func TestThePageIsReadOnly(t *testing.T) {
	if got := status(blank, "POST", "/state", ""); got != http.StatusMethodNotAllowed {
		t.Errorf("a POST gets %d", got)
	}
}

func TestTheTokenLastsAndCannotBeWeak(t *testing.T) {
	path := filepath.Join(t.TempDir(), tokenFile)
	made, _ := loadToken(path)
	if loaded, err := loadToken(path); err != nil || loaded != made {
		t.Errorf("made %q, then loaded %q, %v", made, loaded, err)
	}
	if err := os.WriteFile(path, []byte("\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := loadToken(path); err == nil {
		t.Error("an empty token was taken")
	}
}

func TestZonesAreDrawnByHalves(t *testing.T) {
	for zone, want := range map[string]box{"*": {0, 0, 1, 1}, "101": {0.75, 0, 0.25, 0.5}} {
		if got := *boxOf(zone); got != want {
			t.Errorf("%s is drawn at %v", zone, got)
		}
	}
}
