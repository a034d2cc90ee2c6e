package web

import (
	"maps"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sojourn-agents/sojourn/transport"
)

func (o *observer) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), o)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// Describe sends nothing: which metrics there are depends on the fleet.
func (o *observer) Describe(chan<- *prometheus.Desc) {}

// Collect reads the host's counters. It uses no network.
func (o *observer) Collect(out chan<- prometheus.Metric) {
	m := meter{out: out}
	o.measureHost(m)
	o.measurePeers(m)
	o.measureCache(m)
	o.measureViews(m)
}

func (o *observer) measureHost(m meter) {
	m.with("name", o.host.Name()).with("version", transport.Version).gauge("host_info", "This host.", 1)
	m.gauge("host_in_trouble", "1 while draining, low on disk or awaiting recovery.", oneIf(o.host.Trouble() != ""))
	s := o.host.Stats()
	m.gauge("agents", "Agents on this host.", float64(s.Agents))
	m.counter("steps_total", "Steps run.", s.Steps)
	m.with("direction", "in").counter("hops_total", "Agents that arrived or left.", s.HopsIn)
	m.with("direction", "out").counter("hops_total", "Agents that arrived or left.", s.HopsOut)
	m.counter("commits_total", "Commits of the journal.", s.Commits)
	m.counter("conflicts_total", "Steps run again after a conflict on the store.", s.Conflicts)
	m.counter("letters_total", "Letters between agents.", s.Letters)
}

func (o *observer) measurePeers(m meter) {
	for _, p := range o.host.Node().Peers() {
		if p.Name == o.host.Name() {
			continue
		}
		m := m.with("peer", p.Name)
		m.gauge("peer_online", "1 if the peer is online.", oneIf(p.Online))
		m.counter("peer_received_bytes_total", "Bytes from the peer.", p.BytesIn)
		m.counter("peer_sent_bytes_total", "Bytes to the peer.", p.BytesOut)
		if p.RTT > 0 {
			m.gauge("peer_round_trip_seconds", "Round trip to the peer.", p.RTT.Seconds())
		}
	}
}

func (o *observer) measureCache(m meter) {
	c := o.builtIn.Cache.Stats()
	m.counter("cache_hits_total", "Queries and subqueries answered from the query table.", c.Hits)
	m.counter("cache_misses_total", "Queries and subqueries that had to be run.", c.Misses)
	m.gauge("cache_rows", "Rows of the query table.", float64(c.Rows))
	m.gauge("cache_bytes", "Size of the query table.", float64(c.Bytes))

	b := o.builtIn.Broadcast.Stats()
	m.counter("broadcast_cycles_total", "Cycles of the broadcast agent.", b.Cycles)
	m.counter("broadcast_results_sent_total", "Results sent to attached clients.", b.ResultsSent)
	m.counter("broadcast_results_stored_total", "Results heard and stored.", b.ResultsStored)
	m.counter("broadcast_packets_sent_total", "UDP packets sent.", b.PacketsSent)
	m.counter("broadcast_packets_heard_total", "UDP packets that arrived.", b.PacketsHeard)
	m.counter("broadcast_packets_read_total", "UDP packets that the index did not let this host skip.", b.PacketsRead)
	m.counter("broadcast_packets_dropped_total", "UDP packets that were forged, replayed or not trusted.", b.PacketsDropped)
}

func (o *observer) measureViews(m meter) {
	for _, v := range o.builtIn.Views.List() {
		m := m.with("view", v.Name)
		m.gauge("view_broken", "1 if the view cannot be kept up.", oneIf(v.Problem != ""))
		for _, source := range v.Sources {
			m := m.with("source", source.Host)
			m.gauge("view_lag_seconds", "How long the view may have lacked the source's changes.", source.Lag.Seconds())
			m.gauge("view_behind_versions", "Versions of the source that are not in the view.", float64(source.Behind))
		}
	}
}

// A meter emits metrics that share labels.
type meter struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (m meter) with(name, value string) meter {
	labels := prometheus.Labels{name: value}
	maps.Copy(labels, m.labels)
	return meter{m.out, labels}
}

func (m meter) gauge(name, help string, value float64) {
	m.emit(name, help, prometheus.GaugeValue, value)
}

func (m meter) counter(name, help string, value uint64) {
	m.emit(name, help, prometheus.CounterValue, float64(value))
}

func (m meter) emit(name, help string, kind prometheus.ValueType, value float64) {
	// The only error is a label that is not UTF-8, which has no form here.
	if metric, err := prometheus.NewConstMetric(prometheus.NewDesc("sojourn_"+name, help, nil, m.labels), kind, value); err == nil {
		m.out <- metric
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
