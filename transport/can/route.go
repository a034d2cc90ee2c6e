package can

import "slices"

// Forward passes a message for p one hop on from the host at, along a shortest
// path through white zones to any keeper of p. Hosts that at has links to count
// as its neighbours. When send fails, that zone is grey too and the next best
// path is tried. Forward reports whether a send succeeded.
func (s *Space[H]) Forward(at H, p Point, links []H, grey func(H) bool, send func(next H) bool) bool {
	start, ok := s.index[at]
	if !ok {
		return false
	}
	failed := []H{at}
	white := func(h H) bool { return !slices.Contains(failed, h) && !grey(h) }
	for {
		goals := slices.DeleteFunc(slices.Clone(s.Keepers(p)), func(h H) bool { return !white(h) })
		if len(goals) == 0 {
			return false
		}
		next := s.firstHop(start, goals, links, white)
		if send(next) {
			return true
		}
		failed = append(failed, next)
	}
}

// firstHop searches breadth first. If grey zones wall the goals off, the hop is
// straight to the first of them.
func (s *Space[H]) firstHop(start int, goals, links []H, white func(H) bool) H {
	type step struct{ plot, via int }
	seen := make([]bool, len(s.plots))
	var queue []step
	visit := func(plot, via int) {
		if !seen[plot] {
			seen[plot] = true
			queue = append(queue, step{plot, via})
		}
	}
	for _, i := range s.plots[start].neighbours {
		visit(i, i)
	}
	for _, host := range links {
		if i, ok := s.index[host]; ok {
			visit(i, i)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		here := &s.plots[queue[0].plot]
		if slices.Contains(goals, here.owner) {
			return s.plots[queue[0].via].owner
		}
		if white(here.owner) {
			for _, i := range here.neighbours {
				visit(i, queue[0].via)
			}
		}
	}
	return goals[0]
}
