package batch

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/host/wholefile"
)

// ticket is how the sending of a job ended.
type ticket struct {
	client.Ticket
	Refusal *client.Error `json:",omitempty"`
}

// ticketPipe takes the tickets of each task from one goroutine to another. It is a temporary file, since the writer may be
// millions ahead.
type ticketPipe struct {
	file    *os.File
	decoder *json.Decoder

	changed *sync.Cond // its lock guards the rest
	unread  int64
	ended   error // io.EOF, or why the writer gave up
}

func newTicketPipe() (*ticketPipe, error) {
	file, err := jobsfile.CreateTemp()
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // so that a killed process leaves nothing, where the system allows it
	decoder := json.NewDecoder(&follower{file: file})
	return &ticketPipe{file: file, decoder: decoder, changed: sync.NewCond(new(sync.Mutex))}, nil
}

func (p *ticketPipe) write(tickets []ticket) error {
	if err := json.NewEncoder(p.file).Encode(append([]ticket{}, tickets...)); err != nil {
		return wholefile.Explain(err)
	}
	p.change(func() { p.unread++ })
	return nil
}

// end says that no more will be written. err may be nil.
func (p *ticketPipe) end(err error) { p.change(func() { p.ended = cmp.Or(err, io.EOF) }) }

func (p *ticketPipe) change(apply func()) {
	p.changed.L.Lock()
	defer p.changed.L.Unlock()
	apply()
	p.changed.Signal()
}

// read waits for the next task's tickets. After the last it returns none, with the error of end.
func (p *ticketPipe) read() (tickets []ticket, err error) {
	p.changed.L.Lock()
	defer p.changed.L.Unlock()
	for p.unread == 0 && p.ended == nil {
		p.changed.Wait()
	}
	switch {
	case p.unread > 0:
		p.unread--
		err = p.decoder.Decode(&tickets)
	case !errors.Is(p.ended, io.EOF):
		err = p.ended
	}
	return tickets, err
}

func (p *ticketPipe) remove() {
	p.file.Close()
	_ = os.Remove(p.file.Name()) // on Windows, which removes no open file
}

// follower reads a file that is still being written. Its reader must know that there is more.
type follower struct {
	file   *os.File
	offset int64
}

func (f *follower) Read(buffer []byte) (int, error) {
	n, err := f.file.ReadAt(buffer, f.offset)
	f.offset += int64(n)
	if n > 0 {
		return n, nil
	}
	return 0, err
}
