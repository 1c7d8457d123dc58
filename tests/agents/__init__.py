"""The real agent CLIs against a scripted model. With tests/ on sys.path, import agents.driver."""
