package plan

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var (
	firstWorld = flag.Uint64("first-world", 1, "the seed of the first generated world")
	worldCount = flag.Uint64("worlds", 4, "how many worlds to generate")
)

const queriesPerWorld = 30

func TestGeneratedQueries(t *testing.T) { checkWorlds(t, *firstWorld, *worldCount) }

func checkWorlds(t *testing.T, first, count uint64) {
	f, o := newFleet(t, generatedHosts...), newOracle(t, "")
	var compared, nonEmpty, severalRounds int
	for seed := first; seed < first+count; seed++ {
		w := newWorld(dice{rand.New(rand.NewPCG(seed, 0))})
		w.install(f)
		must(t, o.Exec(w.script(w.Rand)))
		for range queriesPerWorld {
			sql, params := w.statement()
			oracleSQL := strings.ReplaceAll(sql, withHost, "_host")
			want, wantErr := o.ask(oracleSQL, params...)
			ordered := strings.Contains(sql[strings.LastIndex(sql, ")")+1:], "ORDER BY")
			const digits = 9
			// Ties, and values that are equal but not the same, leave SQL a choice. It
			// shows when the oracle itself answers otherwise with its rows in another order.
			isOpen := func(got answer) bool {
				caseless := func(a answer) []string {
					return slices.Sorted(strings.SplitSeq(strings.ToLower(strings.Join(a.lines(false, digits), "\n")), "\n"))
				}
				if script := w.script(rand.New(rand.NewPCG(0, 0))); strings.Contains(script+sql, "NOCASE") && !ordered && slices.Equal(caseless(got), caseless(want)) {
					return true // which of 'a' and 'A' stands for both can depend on the order of joining
				}
				for i := range uint64(60) {
					must(t, o.Exec(w.script(rand.New(rand.NewPCG(i, 1)))))
					if again, _ := o.ask(oracleSQL, params...); !slices.Equal(again.lines(ordered, digits), want.lines(ordered, digits)) {
						return true
					}
				}
				return false
			}
			for _, off := range []Rewrites{0, All, 1 << w.IntN(10), Rewrites(w.Uint32()) & All} {
				got, err := f.ask(Request{SQL: sql, Params: params, AcrossHosts: true, Disable: off})
				var problem string
				switch {
				case strings.Contains(fmt.Sprint(err, wantErr), "integer overflow"): // which depends on the order too
				case (err == nil) != (wantErr == nil):
					problem = fmt.Sprintf("error %v, want %v", err, wantErr)
				case err != nil:
				case !slices.Equal(got.columns, want.columns):
					problem = fmt.Sprintf("columns %q, want %q", got.columns, want.columns)
				case slices.Equal(got.lines(ordered, digits), want.lines(ordered, digits)):
					compared, nonEmpty, severalRounds = compared+1, nonEmpty+min(len(got.rows), 1), severalRounds+min(got.rounds/2, 1)
				case !isOpen(got):
					problem = fmt.Sprintf(" got %.400s\nwant %.400s", fmt.Sprint(got.lines(ordered, 0)), fmt.Sprint(want.lines(ordered, 0)))
				}
				if problem != "" {
					if got.plan != nil {
						problem = got.plan.Explain().String() + problem
					}
					t.Errorf("-first-world %d, without %#x, %v down: %s %v\n%s", seed, off, w.down, sql, params, problem)
					break
				}
			}
		}
	}
	t.Logf("%d answers agreed; %d had rows, and %d took several rounds", compared, nonEmpty, severalRounds)
	if asked := int(count) * queriesPerWorld * 4; count >= 10 && (compared < asked*8/10 || nonEmpty < asked/3 || severalRounds < asked/50) {
		t.Error("the generator no longer exercises the planner")
	}
}
