package transport

import (
	"bufio"
	"context"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// The services that hosts use to run the network itself.
const (
	waveService     = ".wave"     // take these new roster entries, and tell those hosts
	entriesService  = ".entries"  // take these roster entries, in case you lack them
	digestService   = ".digest"   // is your roster the same as mine?
	offerService    = ".offer"    // here is what you lack; what do I?
	troubleService  = ".trouble"  // what ails you?
	retireService   = ".retire"   // may this link be closed?
	attachService   = ".attach"   // be my relay
	relayService    = ".relay"    // put me through to that host
	tunnelService   = ".tunnel"   // someone is calling through me
	registerService = ".register" // see that my records reach their keepers
	routeService    = ".route"    // pass this on towards a point
	compareService  = ".compare"  // take these records, and give me what I lack
)

const (
	maxMessage  = 64 << 20
	maxGreeting = 512 << 10 // from a host that is not yet admitted
	// A call that takes longer than this has its link tested.
	slowCall = 300 * time.Millisecond
	// The link is tested long before; this is for a peer that is alive but stuck.
	callPatience = time.Minute
)

func (n *Node) ownServices() map[string]func(context.Context, *stream) {
	return map[string]func(context.Context, *stream){
		waveService:     answering(n.serveWave),
		entriesService:  answering(n.serveEntries),
		digestService:   answering(n.serveDigest),
		offerService:    answering(n.serveOffer),
		troubleService:  answering(n.serveTrouble),
		retireService:   answering(n.serveRetire),
		attachService:   n.serveVisitor,
		relayService:    n.serveRelay,
		tunnelService:   n.serveTunnel,
		registerService: answering(n.serveRegister),
		routeService:    answering(n.serveRoute),
		compareService:  answering(n.serveCompare),
	}
}

type nothing struct{}

func send[T any](s *stream, message T) error { return wire.Send(s, message) }

func receive[T any](s *stream, limit int) (T, error) {
	if s.frames == nil {
		s.frames = bufio.NewReaderSize((*unbuffered)(s), 512)
	}
	return wire.Receive[T](s.frames, limit)
}

func ask[Reply, Request any](s *stream, request Request) (reply Reply, err error) {
	if err := send(s, request); err != nil {
		return reply, err
	}
	return receive[Reply](s, maxMessage)
}

// call asks one question on a stream of its own.
func call[Reply, Request any](ctx context.Context, l *link, service string, request Request) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	s, err := l.open(ctx, service)
	if err != nil {
		return reply, err
	}
	defer s.close()
	return askWithin[Reply](ctx, s, request)
}

// askWithin closes the stream if ctx ends before the reply.
func askWithin[Reply, Request any](ctx context.Context, s *stream, request Request) (Reply, error) {
	defer time.AfterFunc(slowCall, s.link.suspect).Stop()
	stop := context.AfterFunc(ctx, s.close)
	reply, err := ask[Reply](s, request)
	if !stop() {
		err = context.Cause(ctx)
	}
	return reply, err
}

func answering[Request, Reply any](fn func(context.Context, *link, Request) Reply) func(context.Context, *stream) {
	return func(ctx context.Context, s *stream) {
		if request, err := receive[Request](s, maxMessage); err == nil {
			_ = send(s, fn(ctx, s.link, request)) // the caller sees the failure
		}
	}
}
