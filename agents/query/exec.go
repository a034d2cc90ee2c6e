package query

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

var execScript = runtime.Script{Name: "exec", Source: `return require("exec")(...)`}

// Command is statements to be run at several sites.
type Command struct {
	On, SQL string
	Key     string // optional: a site applies a key once, however often it is sent
	Detach  bool
}

// Exec sends a command on its way. Each site runs it once, when it can be
// reached, after the commands that this host sent it before.
func (s *Service) Exec(ctx context.Context, c Command) (runtime.ID, error) {
	if strings.TrimSpace(c.SQL) == "" || c.On == "" {
		return "", errors.New("exec --on needs hosts and some SQL")
	}
	sites, err := s.hosts(c.On)
	if err != nil {
		return "", err
	}
	node := s.host.Node()
	if relay, attached := node.Relay(); c.Detach && attached && node.Self().Admin && !relay.Admin {
		return "", fmt.Errorf("this host is attached to %s, a member, where the command would lose an admin's rights. "+
			"Leave out --detach, or attach to an admin: hostd attach HOST", relay.Name)
	}
	key := vm.Nil
	if c.Key != "" {
		key = vm.String(c.Key)
	}
	return s.execs.join(ctx, func(earlier []string) (runtime.ID, error) {
		return s.launchWithin(ctx, runtime.Launch{
			Script: execScript, Label: "exec", Detach: c.Detach,
			Args: []vm.Value{luaList(sites), vm.String(c.SQL), key, luaList(earlier)},
		}, defaultTimeout)
	})
}

// AwaitExec waits until every site has run a command, or failed to.
func (s *Service) AwaitExec(ctx context.Context, id runtime.ID, progress func(Progress)) (Trace, error) {
	return watch(ctx, id, s.host.Follow(ctx, id), progress, func(runtime.Event, event) error { return nil })
}

// execQueue remembers the commands launched here that may not have ended.
type execQueue struct {
	host       *runtime.Host
	mu         sync.Mutex
	unfinished *runtime.Shelf // manager -> its place in the order
	keys       *runtime.Shelf // at a site: the keys applied
}

func (q *execQueue) open(h *runtime.Host) {
	q.host, q.unfinished, q.keys = h, h.Shelf("exec.unfinished/1"), h.Shelf("exec.keys/1")
	for id := range q.unfinished.Scan("") {
		q.await(runtime.ID(id))
	}
}

// join launches a command, and tells it of the earlier ones, the latest first.
func (q *execQueue) join(ctx context.Context, launch func(earlier []string) (runtime.ID, error)) (runtime.ID, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	places, last := map[string]uint64{}, uint64(0)
	for id, data := range q.unfinished.Scan("") {
		places[id], _ = binary.Uvarint(data)
		last = max(last, places[id])
	}
	id, err := launch(slices.SortedFunc(maps.Keys(places), func(a, b string) int { return cmp.Compare(places[b], places[a]) }))
	if err != nil {
		return "", err
	}
	q.unfinished.Put(string(id), binary.AppendUvarint(nil, last+1))
	q.await(id)
	return id, q.unfinished.Sync(ctx)
}

func (q *execQueue) await(id runtime.ID) {
	q.host.Go(func(ctx context.Context) {
		if _, err := q.host.Wait(ctx, id); hasEnded(err) {
			q.unfinished.Delete(string(id))
		}
	})
}

// execHeld is exec.held(earlier, unsent): for each site of unsent that an earlier
// command has yet to reach, the latest such command.
func (s *Service) execHeld(step *runtime.Step, c *vm.Call) error {
	earlier, earlierErr := c.Table(1)
	unsent, unsentErr := c.Table(2)
	if err := errors.Join(earlierErr, unsentErr); err != nil {
		return err
	}
	held, unknown := vm.NewTable(0, 0), map[string]bool{}
	for site := range unsent.All() {
		unknown[site.String()] = true
	}
	if err := step.Block(func(ctx context.Context) error {
		for _, id := range earlier.All() {
			if len(unknown) == 0 {
				break
			}
			for site, state := range s.statesOf(ctx, runtime.ID(id.String()), unknown) {
				if state == Pending {
					held.SetField(site, id)
				}
				// A command that is done at a site waited there for all those before it.
				if state != Failed {
					delete(unknown, site)
				}
			}
		}
		return ctx.Err()
	}); err != nil {
		return err
	}
	return c.Return(held.Value())
}

// statesOf says how far a command has got at those of the sites that it is for.
// While that cannot be told, it is pending at them all.
func (s *Service) statesOf(ctx context.Context, manager runtime.ID, sites map[string]bool) map[string]State {
	if _, err := s.host.Node().Member(manager.Home()); err != nil {
		return nil // it was revoked, and the command with it
	}
	const patience = 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	trace, err := s.Trace(ctx, manager)
	states := map[string]State{}
	if !errors.Is(err, runtime.ErrUnknownAgent) && trace.End.IsZero() && (err != nil || len(trace.Tasks) == 0) {
		for site := range sites {
			states[site] = Pending
		}
	}
	for _, task := range trace.Tasks {
		if sites[task.Site] && states[task.Site] == "" {
			states[task.Site] = task.State
		}
	}
	return states
}

// keyUse is a site's note of who applied a key. It only improves the report:
// what stops a second application is the record in the database itself.
type keyUse struct {
	Agent runtime.ID
	SQL   [sha256.Size]byte
}

// execOnce is exec.once(site, key, sql): the rows changed, and whether that was
// by an earlier command; or nothing, if it must be tried again.
func (s *Service) execOnce(step *runtime.Step, c *vm.Call) error {
	site, siteErr := c.String(1)
	key, keyErr := c.String(2)
	sql, sqlErr := c.String(3)
	if err := errors.Join(siteErr, keyErr, sqlErr); err != nil {
		return err
	}
	if site != s.host.Name() {
		return c.Return() // it was moved
	}
	if !step.MayWrite() {
		return fmt.Errorf("only an admin may write the tables of %s", site)
	}
	use := keyUse{step.Agent(), sha256.Sum256([]byte(strings.Join(strings.Fields(sql), " ")))}
	first := use
	data, applied := s.execs.keys.Get(key)
	if applied {
		if noted, err := wire.Unmarshal[keyUse](data); err == nil {
			first = noted
		}
	}
	if first.SQL != use.SQL {
		return fmt.Errorf("the key %q was applied here with other statements; give these a new key", key)
	}

	var changed int64
	err := step.Block(func(ctx context.Context) (err error) {
		changed, err = s.host.Site().WriteOnce(ctx, "key "+key, 1, []sitedb.Statement{{SQL: sql}})
		return err
	})
	switch {
	case errors.Is(err, sitedb.ErrLocked):
		return c.Return()
	case err != nil:
		return err
	}
	s.execs.keys.Put(key, wire.Marshal(first))
	return c.Return(vm.Number(float64(changed)), vm.Bool(first.Agent != use.Agent))
}
