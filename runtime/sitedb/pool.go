package sitedb

import (
	"context"
	"slices"
	"sync"
	"time"
)

// idleTime is how long an unused connection keeps its memory.
const idleTime = 20 * time.Second

// pool keeps idle connections for a while.
type pool struct {
	mu     sync.Mutex
	idle   []idleConn // oldest first
	timer  *time.Timer
	closed bool
}

type idleConn struct {
	*conn
	since time.Time
}

// take returns an idle connection opened for key, or nil. Others are out of date.
func (p *pool) take(key string) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		c := p.idle[len(p.idle)-1].conn
		p.idle = p.idle[:len(p.idle)-1]
		if c.key == key {
			return c
		}
		c.close()
	}
	return nil
}

// give takes c back, ending any transaction that it has open.
func (p *pool) give(c *conn) {
	if !c.broken {
		c.SetInterrupt(context.Background())
		c.broken = !c.GetAutocommit() && c.do("ROLLBACK") != nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.broken || p.closed {
		c.close()
		return
	}
	p.idle = append(p.idle, idleConn{c, time.Now()})
	if p.timer == nil {
		p.timer = time.AfterFunc(idleTime, p.trim)
	}
}

func (p *pool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 && time.Since(p.idle[0].since) >= idleTime {
		p.idle[0].close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	if p.timer = nil; len(p.idle) > 0 {
		p.timer = time.AfterFunc(idleTime, p.trim)
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle {
		c.close()
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	p.idle, p.closed = nil, true
}
