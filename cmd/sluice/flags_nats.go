package main

import (
	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/wire"
)

// localNATS is where serve listens unless it is told otherwise.
const localNATS = "127.0.0.1:4222"

// natsFlags say how to reach a pipeline.
type natsFlags struct {
	remote broker.Remote
	prefix string
}

// register adds the flags for a command that joins a running server.
func (f *natsFlags) register(flags *pflag.FlagSet) {
	defer natsGroup.open(flags)()
	flags.StringVar(&f.remote.URL, "nats", "nats://"+localNATS, "`URL` of the NATS server; separate a cluster's nodes with commas")
	f.registerAccess(flags)
}

func (f *natsFlags) registerAccess(flags *pflag.FlagSet) {
	defer natsGroup.open(flags)()
	checkPrefix := func(text string) (string, error) { return text, wire.Prefix(text).Validate() }
	flags.Var(newValue("name", &f.prefix, "sluice", checkPrefix), "prefix", "namespace on NATS; each pipeline needs its own")
	flags.StringVar(&f.remote.Token, "nats-token", "", "`token` for NATS; SLUICE_NATS_TOKEN keeps it out of the process list")
	flags.StringVar(&f.remote.Owner, "nats-owner", "",
		"trust a local NATS server that this `user` runs, or "+broker.AnyOwner+"; it sees your prompts (default: you and root)")
	flags.Var(filePath(&f.remote.CredentialsFile, ""), "nats-creds", "NATS credentials file")
	flags.Var(filePath(&f.remote.CAFile, ""), "nats-ca", "CA certificate to verify the NATS server with")
	flags.Var(filePath(&f.remote.CertFile, ""), "nats-cert", "TLS client certificate for NATS")
	flags.Var(filePath(&f.remote.KeyFile, ""), "nats-key", "private key of --nats-cert")
}

// connect is for a command that a person waits for: a server that is down is an error.
func (f *natsFlags) connect(a *app, name string) (*nats.Conn, error) {
	remote := f.remote
	remote.Name, remote.Log, remote.FailFast = "sluice "+name, a.log, true
	return broker.Connect(remote)
}
