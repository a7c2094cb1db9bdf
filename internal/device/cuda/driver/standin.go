package driver

// StandInName is the name of the tests' imitation of a GPU, whose speed means nothing.
const StandInName = "Sluice test stand-in"
