package broadcast

import (
	"bufio"
	"context"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// The QUIC carrier is one long stream, on which a client and its relay take turns:
//
//	client   a poll
//	station  when it has a programme that the client has not seen: a notice of each result
//	client   the positions of those that it lacks, if any
//	station  a frame with each of them
//
// So a result crosses only when the client does not hold it, whatever either
// side has forgotten, and a slow client skips cycles instead of queueing them.
const (
	linkService = "broadcast/1"
	maxMessage  = 2 * maxResult
	maxText     = 1 << 10
	redialPause = time.Second
)

type notice struct {
	Key, Digest cache.Key
	// Confirmed counts from the poll's arrival. The client counts from its
	// sending, which was earlier, so no delay and no clock makes a result look young.
	Confirmed time.Duration
}

type delivery struct {
	Text string // for hostd hot
	Data []byte
}

func (s *station) serveLink(ctx context.Context, stream transport.Stream) {
	if stream.Peer().Metered {
		return
	}
	s.addClients(1)
	defer s.addClients(-1)

	r := bufio.NewReader(stream)
	var seen chan struct{}
	for {
		if _, err := wire.ReadFrame(r, 0); err != nil {
			return
		}
		polled := time.Now()
		var items []item
		if items, seen = s.nextProgramme(ctx, seen); ctx.Err() != nil {
			return
		}
		if s.offer(stream, r, items, polled) != nil {
			return
		}
	}
}

func (s *station) addClients(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients += n; s.clients == 1 && n > 0 {
		select {
		case s.joined <- struct{}{}:
		default:
		}
	}
}

// nextProgramme waits until the programme that seen belongs to is replaced.
func (s *station) nextProgramme(ctx context.Context, seen chan struct{}) ([]item, chan struct{}) {
	if seen != nil {
		select {
		case <-seen:
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.programme, s.announced
}

func (s *station) offer(stream transport.Stream, r *bufio.Reader, items []item, polled time.Time) error {
	now := time.Now()
	var notices []notice
	for _, item := range items {
		age, _ := item.Age(now)
		notices = append(notices, notice{item.Key, item.digest, now.Sub(polled) - age})
	}
	if err := wire.Send(stream, notices); err != nil {
		return err
	}
	lacked, err := wire.Receive[[]uint](r, maxText)
	if err != nil {
		return err
	}
	for _, i := range lacked {
		if i >= uint(len(items)) {
			break
		}
		text := items[i].Text
		if err := wire.Send(stream, delivery{text[:min(len(text), maxText)], items[i].Data}); err != nil {
			return err
		}
		s.resultsSent.Add(1)
	}
	return nil
}

// subscribe listens to whichever host this one is attached to.
func (s *Service) subscribe(ctx context.Context) {
	node := s.host.Node()
	for ctx.Err() == nil {
		changed := node.Changed()
		pause := time.After(redialPause)
		if relay, attached := node.Relay(); attached {
			err := s.follow(ctx, relay.Name)
			s.host.Log().Debug("the broadcast link ended", "station", relay.Name, "error", err)
		}
		// A station whose broadcast is off is not asked again until something changes.
		select {
		case <-changed:
		case <-time.After(time.Minute):
		case <-ctx.Done():
		}
		select {
		case <-pause:
		case <-ctx.Done():
		}
	}
}

func (s *Service) follow(ctx context.Context, station string) error {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := s.host.Node().Dial(ctx, station, linkService)
	if err != nil {
		cancel()
		return err
	}
	closed := make(chan struct{})
	defer func() { cancel(); <-closed }()
	go func() {
		defer close(closed)
		s.whileAttached(ctx, station)
		_ = stream.Close()
	}()

	r := bufio.NewReader(stream)
	for {
		if err := s.poll(stream, r); err != nil {
			return err
		}
	}
}

func (s *Service) whileAttached(ctx context.Context, station string) {
	for ctx.Err() == nil {
		changed := s.host.Node().Changed()
		if relay, attached := s.host.Node().Relay(); attached && relay.Name != station {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (s *Service) poll(stream transport.Stream, r *bufio.Reader) error {
	polled := time.Now()
	if err := wire.WriteFrame(stream, nil); err != nil {
		return err
	}
	notices, err := wire.Receive[[]notice](r, maxMessage)
	if err != nil {
		return err
	}
	confirmed := func(n notice) time.Time { return polled.Add(min(n.Confirmed, time.Since(polled))) }
	var lacked []uint
	for i, n := range notices[:min(len(notices), maxHot)] {
		if !s.cache.Renew(n.Key, n.Digest, confirmed(n)) {
			lacked = append(lacked, uint(i))
		}
	}
	if err := wire.Send(stream, lacked); err != nil {
		return err
	}
	for _, i := range lacked {
		d, err := wire.Receive[delivery](r, maxMessage)
		if err != nil {
			return err
		}
		s.store(notices[i].Key, d.Text, d.Data, confirmed(notices[i]))
	}
	return nil
}
