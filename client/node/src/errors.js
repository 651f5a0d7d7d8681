// index.d.ts says what each one means.

export class TooljailError extends Error {
  /** @param {string} message */
  constructor(message, retry = false) {
    super(message);
    this.name = new.target.name;
    this.retry = retry;
  }
}

export class Refused extends TooljailError {}
export class InvalidRequest extends Refused {}
export class NotPermitted extends Refused {}
export class Busy extends Refused {}
export class Unavailable extends Refused {}
export class DuplicateId extends Refused {}
export class NoSuchCall extends Refused {}
export class CursorExpired extends Refused {}
export class NoSuchSession extends Refused {}
export class NoSuchStage extends Refused {}
export class NoSuchFile extends Refused { code = "ENOENT"; }
export class IsAFolder extends Refused { code = "EISDIR"; }
export class NotAFolder extends Refused { code = "ENOTDIR"; }
export class FileDenied extends Refused { code = "EACCES"; }
export class FileFailed extends Refused { code = "EIO"; }
export class PortClosed extends Refused { code = "ECONNREFUSED"; }

export class ConnectionLost extends TooljailError {
  /** @param {string | undefined} id */
  constructor(id) {
    const detail = id ? `; call ${id} may have run` : "";
    super(`the connection to the supervisor closed before its reply${detail}`);
    this.id = id;
  }
}
