package pace

import (
	"maps"
	"sync"
)

// Windows holds one window for each receiver. It is safe for concurrent use.
type Windows struct {
	sendProbe func(receiver string) (stamp int64)

	mu      sync.Mutex
	windows map[string]*Window
}

// NewWindows returns an empty set. See NewWindow for sendProbe.
func NewWindows(sendProbe func(receiver string) (stamp int64)) *Windows {
	return &Windows{sendProbe: sendProbe, windows: map[string]*Window{}}
}

// To returns the window to a receiver. Ask again for each message, since a window that is idle for a minute is dropped.
func (s *Windows) To(receiver string) *Window {
	s.mu.Lock()
	defer s.mu.Unlock()
	window := s.windows[receiver]
	if window == nil {
		maps.DeleteFunc(s.windows, func(_ string, other *Window) bool { return other.isIdle() })
		window = NewWindow(func() int64 { return s.sendProbe(receiver) })
		s.windows[receiver] = window
	}
	return window
}
