package main

import (
	"sync"
	"time"
)

// Processor makes tasks sleep as if they shared its cores equally.
type Processor struct {
	cores int
	speed float64

	lock    sync.Mutex
	running int
	// All running tasks advance alike, so one count of the seconds of work done serves them all.
	progress float64
	updated  time.Time
	// This is closed whenever the rate changes, so that the sleepers work out their ends again.
	changed chan struct{}
}

// NewProcessor returns an idle processor. With no cores, tasks do not slow each other.
func NewProcessor(cores int, speed float64) *Processor {
	return &Processor{cores: cores, speed: speed, updated: time.Now(), changed: make(chan struct{})}
}

// Run returns once the task has had this many seconds of a core.
func (p *Processor) Run(seconds float64) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.addRunning(1)
	defer p.addRunning(-1)

	for finish := p.progress + seconds; p.progress < finish; p.advance() {
		left := time.Duration((finish - p.progress) / p.rate() * float64(time.Second))
		changed := p.changed
		p.lock.Unlock()
		select {
		case <-time.After(left):
		case <-changed:
		}
		p.lock.Lock()
	}
}

func (p *Processor) rate() float64 {
	if p.cores == 0 || p.running <= p.cores {
		return p.speed
	}
	return p.speed * float64(p.cores) / float64(p.running)
}

func (p *Processor) advance() {
	now := time.Now()
	p.progress += now.Sub(p.updated).Seconds() * p.rate()
	p.updated = now
}

func (p *Processor) addRunning(count int) {
	p.advance()
	p.running += count
	close(p.changed)
	p.changed = make(chan struct{})
}
