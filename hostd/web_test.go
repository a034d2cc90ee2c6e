package main

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// pageURL is where the host's latest daemon serves its status page.
func pageURL(t *testing.T, h *hostdtest.Host) string {
	t.Helper()
	urls := regexp.MustCompile(`url=(http://\S+)`).FindAllStringSubmatch(h.Log(), -1)
	if urls == nil {
		t.Fatalf("no status page in\n%s", h.Log())
	}
	return urls[len(urls)-1][1]
}

func fetch(t *testing.T, url string) string {
	t.Helper()
	response, err := http.Get(url)
	check(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s, %v: %s", url, response.Status, err, body)
	}
	return string(body)
}

// metric finds one series, such as `agents` or `peer_online{peer="a"}`.
func metric(t *testing.T, metrics, series string) float64 {
	t.Helper()
	_, rest, _ := strings.Cut(metrics, "\nsojourn_"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		t.Fatalf("no %s in\n%s", series, metrics)
	}
	return value
}

func TestMetricsAndThePageAreServed(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq := fleet.Enrol("hq")
	hq.Start("--http", "0")
	url := pageURL(t, hq)
	wantParts(t, url, "http://127.0.0.1:")
	shop := fleet.Add("shop", hostdtest.DialOut())
	shop.Run("exec", "CREATE TABLE orders(total); INSERT INTO orders VALUES (5)")
	hq.Run("view", "create", "revenue", "SELECT sum(total) AS total FROM orders")
	hq.Run("query", "SELECT count(*) FROM orders")
	hq.Run("query", "SELECT count(*) FROM orders")

	metrics := fetch(t, url+"/metrics")
	if problems, err := promlint.New(strings.NewReader(metrics)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
	for series, want := range map[string]float64{`peer_online{peer="shop"}`: 1, `view_broken{view="revenue"}`: 0, "cache_hits_total": 1} {
		if got := metric(t, metrics, series); got != want {
			t.Errorf("%s is %v, want %v", series, got, want)
		}
	}
	wantParts(t, fetch(t, url), "<h2>Zones</h2>")
	wantParts(t, fetch(t, url+"/state?fleet"), `"Relay":"hq"`, "SELECT count(*) FROM orders", `"Name":"revenue"`)

	shop.Stop()
	hostdtest.Eventually(t, "the view lags", func() bool {
		return metric(t, fetch(t, url+"/metrics"), `view_lag_seconds{source="shop",view="revenue"}`) > 0
	})
	wantFailure(t, shop.Try("serve", "--http", strings.TrimPrefix(url, "http://")), 1, "--http 127.0.0.1:", "in use")
	wantFailure(t, shop.Try("serve", "--http", "localhost"), 1, "--http localhost", "port")
	hq.Stop()
}
