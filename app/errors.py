"""Refusals that carry their HTTP status."""


class RefusalError(Exception):
    status = 400
    code = "bad_request"

    def __init__(self, detail: str, *, code: str | None = None, headers: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.detail, self.code, self.headers = detail, code or self.code, headers


class UnauthorisedError(RefusalError):
    status, code = 401, "unauthorised"


class ForbiddenError(RefusalError):
    status, code = 403, "forbidden"


class NotFoundError(RefusalError):
    status, code = 404, "not_found"


class ConflictError(RefusalError):
    status, code = 409, "conflict"


class TooLargeError(RefusalError):
    status, code = 413, "too_large"


class TooManyError(RefusalError):
    status, code = 429, "too_many_requests"


class InternalError(RefusalError):
    status, code = 500, "internal_error"


class UnavailableError(RefusalError):
    """The database or the storage is away. The same call may work later."""

    status, code = 503, "unavailable"


class StorageFullError(UnavailableError):
    status, code = 507, "storage_full"

    def __init__(self) -> None:
        super().__init__("The service's disk is full, so nothing was stored. Free some space and try again.")
