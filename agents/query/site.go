package query

import (
	"context"
	"errors"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/internal/plan"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/vm"
)

// runTask is site.run(assignment), which a task agent calls at its site. It
// gives {finding, rows, bytes, stale}; or nil, why it is blocked, and whether
// that is for good.
func (s *Service) runTask(step *runtime.Step, c *vm.Call) error {
	a, err := argument[assignment](c, 1)
	if err != nil {
		return err
	}
	var (
		found   finding
		blocked error
	)
	err = step.Block(func(ctx context.Context) (err error) {
		out := s.spool.draft(min(a.InlineLimit, inlinePerTask))
		defer out.discard()
		found, err = s.read(ctx, a, out)
		if err == nil && len(found.Stale) == 0 {
			// A task is done only when its rows no longer depend on this site.
			found.Batch, blocked = s.spool.deliver(ctx, step.Agent().Root(), out, a.Durable)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	})
	switch {
	case errors.Is(err, plan.ErrLacks):
		return c.Return(vm.Nil, vm.String(err.Error()), vm.Bool(true))
	case errors.Is(err, sitedb.ErrLocked):
		return c.Return(vm.Nil, vm.String(err.Error()))
	case err != nil:
		return err
	case blocked != nil:
		return c.Return(vm.Nil, vm.String("cannot deliver its rows: "+blocked.Error()))
	}
	return c.Return(found.report().Value())
}

// report is a finding as Lua sees it.
func (f finding) report() *vm.Table {
	report := vm.NewTable(0, 4)
	report.SetField("finding", vm.String(encode(f)))
	report.SetField("rows", vm.Number(float64(f.Rows)))
	report.SetField("bytes", vm.Number(float64(f.Batch.Size)))
	if len(f.Stale) > 0 {
		report.SetField("stale", luaList(f.Stale))
	}
	return report
}

// read runs the task on one snapshot, unless a copy that it needs is stale there.
func (s *Service) read(ctx context.Context, a assignment, out *draft) (found finding, err error) {
	found.Site = s.host.Name()
	err = s.host.Site().Read(ctx, func(snapshot *sitedb.Snapshot) error {
		for _, check := range a.Copies {
			if check.Primary == found.Site {
				continue
			}
			digest, err := s.catalog.DigestOf(snapshot, check.Table)
			if err != nil {
				return err
			}
			if digest.Sum != check.Sum || digest == (catalog.Digest{}) {
				found.Stale = append(found.Stale, check.Table)
			}
		}
		if len(found.Stale) > 0 {
			return nil
		}
		if a.Store {
			found.StoreVersion = s.host.StoreVersion()
			if err := s.supplyStore(snapshot, a.Work); err != nil {
				return err
			}
		}
		if found.Rows, err = plan.Run(ctx, snapshot, found.Site, a.Work, out); err != nil {
			return err
		}
		found.Version, _ = snapshot.Version()
		found.Volatile = snapshot.Volatile()
		return nil
	})
	return found, err
}

func (s *Service) supplyStore(snapshot *sitedb.Snapshot, work []byte) error {
	keys, err := plan.KeyRange(work, catalog.Store, "key")
	if err != nil {
		return err
	}
	var scanErr error
	err = snapshot.TempTable(catalog.Store, catalog.StoreColumns, func(yield func([]sitedb.Value) bool) {
		scanErr = s.host.ScanStore(keys.From, keys.Before, func(key string, value vm.Value) error {
			// JSON has no spelling for some values, such as infinity; they read as NULL.
			row := []sitedb.Value{sitedb.Text(key), {}}
			if text, err := vm.ToJSON(value); err == nil {
				row[1] = sitedb.Text(string(text))
			}
			if !yield(row) {
				return context.Canceled
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	return scanErr
}
